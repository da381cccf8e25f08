# Review Net (Yang et al. 2016) as trained by Jiang et al. 2018. Published CIDEr: 100.9.
preset: soft-attention
method: review-net
review:
  steps: 8  # [authors]
  shared: false  # [paper] A footnote in the paper says that sharing the weights is usually better.
