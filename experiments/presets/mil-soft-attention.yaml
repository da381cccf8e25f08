# MIL-Soft-Attention (Jiang et al. 2018). Published CIDEr: 100.5.
preset: soft-attention
method: mil-soft-attention
