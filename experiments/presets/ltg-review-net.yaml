# LTG-Review-Net (Jiang et al. 2018). Published CIDEr: 103.9.
preset: review-net
method: ltg-review-net
