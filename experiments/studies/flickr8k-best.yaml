# The best model that we have trained in an hour of one core, for a dataset of SigLIP 2 features.
# docs/results.md has the dataset's command, the results, and how these settings were chosen.
title: The best single model on Flickr8k
settings:
  size: small
  captions.tokenizer: letters
  model.dropout: 0.3
  cross_entropy: {epochs: 18, label_smoothing: 0.1}
  self_critical: {kl: 0.03, learning_rate: 2.0e-4}
  search.length_penalty: 1
columns: [Bleu_4, CIDEr, CLIPScore, Div_2, mBLEU, Oracle_CIDEr, val_cider, minutes]
rows:
  - {name: Transformer (SC), preset: transformer}
