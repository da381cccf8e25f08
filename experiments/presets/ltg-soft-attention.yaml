# LTG-Soft-Attention (Jiang et al. 2018). Published CIDEr: 102.3.
preset: soft-attention
method: ltg-soft-attention
