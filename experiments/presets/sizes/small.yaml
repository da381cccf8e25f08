# For a CPU and a dataset the size of Flickr8k. docs/results.md says how the values were chosen.
captions:
  max_length: 20
model:
  hidden: 256
  embedding: 256
  attention: 256
  dropout: 0.3
  lstm_init_range: null
  standardise: true
hsg:
  embedding: 128
attributes:
  optimiser: adamw
  learning_rate: 2.0e-3
  weight_decay: 0.1
  schedule: cosine
  batch_size: 64
  epochs: 6
  patience: null
teacher: &recipe
  optimiser: adamw
  learning_rate: 4.0e-3
  weight_decay: 0.05
  schedule: cosine
  warmup_epochs: 0.3
  batch_size: 32
  epochs: 8
  patience: null
transformation:
  learning_rate: 1.0e-3
  schedule: cosine
  batch_size: 32
  epochs: 2
cross_entropy: *recipe
self_critical:
  baseline: mean  # At first, samples score far below the greedy caption, which makes that a poor baseline.
  learning_rate: 5.0e-4
  schedule: cosine
  patience: null
search:
  length_penalty: 0.5
trainer:
  gradient_clip_val: 5.0
  log_every_n_steps: 20
