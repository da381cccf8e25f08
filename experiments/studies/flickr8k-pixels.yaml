# Training ResNet-18's last two blocks, against a control that takes the same steps on stored features.
# docs/results.md has the dataset's command and the results.
title: Training from pixels on Flickr8k
settings:
  size: small
  encoder: resnet18.a1_in1k
  cross_entropy.epochs: 4
  end_to_end: {epochs: 1, batch_size: 16, optimiser: adamw, weight_decay: 0.05, learning_rate: 1.0e-4, warmup_epochs: 0.1}
  self_critical.epochs: 0
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider, val_nll]
rows:
  - {name: Stored features, preset: fc, settings: {end_to_end.encoder_blocks: 0, end_to_end.augment: []}}
  - {name: End to end, preset: fc, settings: {end_to_end.encoder_learning_rate: 3.0e-4}, against: [Stored features]}
