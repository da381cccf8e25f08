# ltg-plus against the same Transformer without guides, for a dataset of SigLIP 2 features.
# docs/results.md has the dataset's command and the results.
title: Guides on Flickr8k with SigLIP 2
seeds: [0, 1, 2, 3, 4]
settings:
  size: small
  cross_entropy.label_smoothing: 0.1
  self_critical: {epochs: 2, kl: 0.03, learning_rate: 2.0e-4}
  search.length_penalty: 1
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider, val_nll]
rows:
  - {name: Transformer, preset: transformer}
  - {name: ltg-plus, preset: ltg-plus, against: [Transformer]}
  - name: Attributes alone
    preset: ltg-plus
    settings: {guides: [attributes]}
    seeds: [0]
    against: [Transformer, ltg-plus]
