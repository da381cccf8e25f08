# LTG against its strict control, for a dataset of SigLIP 2 features.
# docs/results.md has the dataset's command and the results.
title: LTG on Flickr8k with SigLIP 2
seeds: [0, 1, 2]
settings: {size: small, cross_entropy.epochs: 4}
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider, val_nll]
rows:
  - {name: MIL-Soft-Attention, preset: mil-soft-attention}
  - {name: LTG-Soft-Attention, preset: ltg-soft-attention, against: [MIL-Soft-Attention]}
