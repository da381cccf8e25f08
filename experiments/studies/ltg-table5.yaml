# Jiang et al. 2018, Table 5.
title: Learning to Guide Decoding, distinct words in the test captions
seeds: [0, 1, 2, 3, 4]
columns: [distinct_words]
rows:
  - name: Soft Attention
    preset: soft-attention
    published: {distinct_words: 793}
  - name: Review Net
    preset: review-net
    published: {distinct_words: 762}
  - name: LSTM-A5
    preset: lstm-a5
    published: {distinct_words: 826}
  - name: MIL-Soft-Attention
    preset: mil-soft-attention
    published: {distinct_words: 782}
  - name: MIL-Review-Net
    preset: mil-review-net
    published: {distinct_words: 745}
  - name: LTG-Soft-Attention
    preset: ltg-soft-attention
    published: {distinct_words: 938}
  - name: LTG-Review-Net
    preset: ltg-review-net
    published: {distinct_words: 840}
