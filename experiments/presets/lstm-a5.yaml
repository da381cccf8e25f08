# LSTM-A5 (Yao et al. 2016) as trained by Jiang et al. 2018. Published CIDEr: 98.5.
preset: soft-attention
method: lstm-a5
