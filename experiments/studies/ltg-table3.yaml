# Jiang et al. 2018, Table 3.
title: LTG-Review-Net by the weight of the discriminative loss
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
split: val
beam: 1
columns: [CIDEr, Bleu_4]
rows:
  - name: λ = 100
    preset: ltg-review-net
    settings: {ltg.weight: 100}
    published: {CIDEr: 96.3, Bleu_4: 30.6}
  - name: λ = 10
    preset: ltg-review-net
    settings: {ltg.weight: 10}
    published: {CIDEr: 98.3, Bleu_4: 30.9}
  - name: λ = 1
    preset: ltg-review-net
    settings: {ltg.weight: 1}
    published: {CIDEr: 96.4, Bleu_4: 30.3}
  - name: λ = 0.1
    preset: ltg-review-net
    settings: {ltg.weight: 0.1}
    published: {CIDEr: 94.7, Bleu_4: 30.0}
  - name: λ = 0.01
    preset: ltg-review-net
    settings: {ltg.weight: 0.01}
    published: {CIDEr: 93.9, Bleu_4: 29.3}
