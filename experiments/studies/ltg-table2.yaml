# Jiang et al. 2018, Table 2. Its LSTM-A5 figures are on GoogLeNet features, the others on Inception-V3.
title: Learning to Guide Decoding, ensembles over seeds
seeds: [0, 1, 2, 3, 4]
columns: [Bleu_1, Bleu_2, Bleu_3, Bleu_4, METEOR, ROUGE_L, CIDEr]
rows:
  - name: Soft Attention
    preset: soft-attention
    ensemble: true
    published: {Bleu_1: 73.1, Bleu_2: 56.4, Bleu_3: 43.0, Bleu_4: 32.8, METEOR: 25.7, ROUGE_L: 54.0, CIDEr: 101.5}
  - name: Review Net
    preset: review-net
    ensemble: true
    published: {Bleu_1: 73.8, Bleu_2: 57.5, Bleu_3: 44.0, Bleu_4: 33.6, METEOR: 26.2, ROUGE_L: 54.7, CIDEr: 104.6}
  - name: LSTM-A5
    preset: lstm-a5
    ensemble: true
    published: {Bleu_1: 73.0, Bleu_2: 56.5, Bleu_3: 42.9, Bleu_4: 32.5, METEOR: 25.1, ROUGE_L: 53.8, CIDEr: 98.6}
  - name: MIL-Soft-Attention
    preset: mil-soft-attention
    ensemble: true
    published: {Bleu_1: 74.5, Bleu_2: 58.3, Bleu_3: 44.7, Bleu_4: 34.2, METEOR: 26.4, ROUGE_L: 55.0, CIDEr: 105.8}
  - name: MIL-Review-Net
    preset: mil-review-net
    ensemble: true
    published: {Bleu_1: 74.7, Bleu_2: 58.4, Bleu_3: 44.9, Bleu_4: 34.4, METEOR: 26.4, ROUGE_L: 55.1, CIDEr: 106.3}
  - name: LTG-Soft-Attention
    preset: ltg-soft-attention
    ensemble: true
    published: {Bleu_1: 74.7, Bleu_2: 58.6, Bleu_3: 45.1, Bleu_4: 34.7, METEOR: 26.5, ROUGE_L: 55.2, CIDEr: 107.0}
  - name: LTG-Review-Net
    preset: ltg-review-net
    ensemble: true
    published: {Bleu_1: 75.1, Bleu_2: 59.2, Bleu_3: 45.8, Bleu_4: 35.3, METEOR: 26.7, ROUGE_L: 55.5, CIDEr: 107.8}
