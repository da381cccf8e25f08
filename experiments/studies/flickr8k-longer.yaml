# flickr8k-ltg-plus with three times as many cross-entropy epochs, on one seed and the validation split.
# docs/results.md has the dataset's command and the results.
title: Guides with longer training
split: val
settings:
  size: small
  model.dropout: 0.3
  cross_entropy: {epochs: 18, label_smoothing: 0.1}
  self_critical: {epochs: 2, kl: 0.03, learning_rate: 2.0e-4}
  search.length_penalty: 1
columns: [Bleu_4, CIDEr, val_cider]
rows:
  - {name: Transformer, preset: transformer}
  - {name: ltg-plus, preset: ltg-plus, against: [Transformer]}
