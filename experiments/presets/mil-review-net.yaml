# MIL-Review-Net (Jiang et al. 2018). Published CIDEr: 101.2.
preset: review-net
method: mil-review-net
