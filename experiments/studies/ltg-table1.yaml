# Jiang et al. 2018, Table 1. Tables 2 and 5 use the same runs when given the same out=.
title: Learning to Guide Decoding, single models
seeds: [0, 1, 2, 3, 4]
columns: [Bleu_1, Bleu_2, Bleu_3, Bleu_4, METEOR, ROUGE_L, CIDEr]
rows:
  - name: Soft Attention
    preset: soft-attention
    published: {Bleu_1: 71.4, Bleu_2: 54.4, Bleu_3: 40.9, Bleu_4: 30.8, METEOR: 25.5, ROUGE_L: 53.0, CIDEr: 97.8}
  - name: Review Net
    preset: review-net
    published: {Bleu_1: 72.9, Bleu_2: 56.3, Bleu_3: 42.7, Bleu_4: 32.4, METEOR: 25.7, ROUGE_L: 53.8, CIDEr: 100.9}
  - name: LSTM-A5
    preset: lstm-a5
    published: {Bleu_1: 72.2, Bleu_2: 55.0, Bleu_3: 41.4, Bleu_4: 31.2, METEOR: 25.5, ROUGE_L: 53.1, CIDEr: 98.5}
  - name: MIL-Soft-Attention
    preset: mil-soft-attention
    published: {Bleu_1: 73.5, Bleu_2: 57.0, Bleu_3: 43.2, Bleu_4: 32.7, METEOR: 25.7, ROUGE_L: 54.0, CIDEr: 100.5}
  - name: MIL-Review-Net
    preset: mil-review-net
    published: {Bleu_1: 73.3, Bleu_2: 56.8, Bleu_3: 43.1, Bleu_4: 32.7, METEOR: 25.8, ROUGE_L: 54.2, CIDEr: 101.2}
  - name: LTG-Soft-Attention
    preset: ltg-soft-attention
    published: {Bleu_1: 73.2, Bleu_2: 56.5, Bleu_3: 42.8, Bleu_4: 32.3, METEOR: 25.9, ROUGE_L: 53.7, CIDEr: 102.3}
  - name: LTG-Review-Net
    preset: ltg-review-net
    published: {Bleu_1: 74.3, Bleu_2: 57.9, Bleu_3: 44.2, Bleu_4: 33.6, METEOR: 26.1, ROUGE_L: 54.8, CIDEr: 103.9}
