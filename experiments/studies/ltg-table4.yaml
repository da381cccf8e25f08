# Jiang et al. 2018, Table 4.
title: What the guiding network is given
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
split: val
beam: 1
columns: [CIDEr, Bleu_4]
rows:
  - name: LTG-Review-Net, attributes only
    preset: ltg-review-net
    settings: {ltg.use_regions: false}
    published: {CIDEr: 97.5, Bleu_4: 30.4}
  - name: LTG-Review-Net, annotations only
    preset: ltg-review-net
    settings: {ltg.use_attributes: false}
    published: {CIDEr: 97.3, Bleu_4: 30.7}
  - name: LTG-Review-Net, both
    preset: ltg-review-net
    published: {CIDEr: 98.3, Bleu_4: 30.9}
  - name: LTG-Review-Net, neither
    preset: ltg-review-net
    settings: {ltg.use_regions: false, ltg.use_attributes: false}
    published: {CIDEr: 95.8, Bleu_4: 30.2}
  - name: LTG-Soft-Attention, attributes only
    preset: ltg-soft-attention
    settings: {ltg.use_regions: false}
    published: {CIDEr: 93.1, Bleu_4: 29.2}
  - name: LTG-Soft-Attention, annotations only
    preset: ltg-soft-attention
    settings: {ltg.use_attributes: false}
    published: {CIDEr: 93.6, Bleu_4: 29.1}
  - name: LTG-Soft-Attention, both
    preset: ltg-soft-attention
    published: {CIDEr: 96.5, Bleu_4: 30.1}
  - name: LTG-Soft-Attention, neither
    preset: ltg-soft-attention
    settings: {ltg.use_regions: false, ltg.use_attributes: false}
    published: {CIDEr: 92.9, Bleu_4: 28.7}
