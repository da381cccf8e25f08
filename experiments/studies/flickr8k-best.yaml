# The best model that we have trained, for a dataset of SigLIP 2 features.
# docs/results.md has the dataset's command, the results, and how these settings were chosen.
title: The best model on Flickr8k
seeds: [0, 1, 2]
settings:
  size: small
  guides: [words, neighbours, attributes]
  model.dropout: 0.3
  cross_entropy: {epochs: 12, label_smoothing: 0.1}
  self_critical: {epochs: 3, kl: 0.03, learning_rate: 2.0e-4}
  trainer.check_val_every_n_epoch: 3
  search.length_penalty: 1
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider]
rows:
  - {name: One model, preset: ltg-plus}
  - {name: Ensemble, preset: ltg-plus, ensemble: true, against: [One model]}
