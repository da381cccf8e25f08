# A Transformer (Vaswani et al. 2017) over the image's regions, with the sizes of that paper's base model.
# ImageCaptioning.pytorch reports a CIDEr of 130.3 for a model of this size after self-critical training.
# The training settings are our choice.
preset: fc
method: transformer
model:
  hidden: 512
  dropout: 0.1
transformer:
  encoder_layers: 6
  decoder_layers: 6
  heads: 8
  feedforward: 2048
hsg:  # Only transformer-hsg uses these values, which have not been tuned.
  cross_entropy_weight: 1.0e-3
  self_critical_weight: 1.0e-5
attributes:  # Only ltg-transformer uses this stage. The settings are those of the other LTG presets.
  restval: false
  learning_rate: 1.0e-3
  batch_size: 64
  epochs: 50
  patience: 2
teacher: &recipe
  learning_rate: 3.0e-4
  schedule: cosine
  warmup_epochs: 2
  epochs: 15
cross_entropy: *recipe
self_critical:
  learning_rate: 1.0e-5
  baseline: mean
sizes:
  small:
    model: {dropout: 0.1}
    transformer: {encoder_layers: 1, decoder_layers: 2, heads: 4, feedforward: 512}
    teacher: &small {learning_rate: 1.5e-3, epochs: 6}
    cross_entropy: *small
    self_critical: {learning_rate: 1.0e-4}
  tiny:
    transformer: {encoder_layers: 1, decoder_layers: 2, heads: 2, feedforward: 64}
    teacher: &tiny {learning_rate: 5.0e-3}
    cross_entropy: *tiny
