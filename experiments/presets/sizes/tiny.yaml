# Runs every stage on a few hundred images in about a minute.
captions:
  min_count: 2
  max_length: 16
model:
  hidden: 64
  embedding: 48
  attention: 32
  dropout: 0.1
  lstm_init_range: null
  standardise: true
review:
  steps: 3
hsg:
  embedding: 24
attributes:
  optimiser: adam
  learning_rate: 1.0e-2
  batch_size: 16
  epochs: 4
  patience: null
teacher: &recipe
  optimiser: adamw
  learning_rate: 1.0e-2
  weight_decay: 0.05
  schedule: cosine
  warmup_epochs: 0.5
  batch_size: 16
  epochs: 4
  patience: null
transformation:
  learning_rate: 3.0e-3
  batch_size: 16
  epochs: 1
cross_entropy:
  <<: *recipe
  epochs: 8
self_critical:
  learning_rate: 3.0e-4
  batch_size: 16
  patience: null
trainer:
  gradient_clip_val: 5.0
  log_every_n_steps: 10
