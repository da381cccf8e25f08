# FC (Wu and Mooney 2019). Published CIDEr: 95.4 after cross-entropy, 104.0 after self-critical training.
# Every preset from that paper builds on this one. The paper gives no layer sizes, optimiser, schedule or loss
# weight λ, so we chose every value that is not marked [paper].
method: fc
captions:
  min_count: 5  # [paper]
  max_length: 17
model:
  hidden: 512
  embedding: 512
  dropout: 0.5
hsg:
  embedding: 300  # [paper]
  cross_entropy_weight: 0.01
  self_critical_weight: 0.001
teacher: &recipe
  optimiser: adam
  learning_rate: 5.0e-4
  schedule: step
  decay_epochs: 3
  decay_factor: 0.8
  batch_size: 32
  epochs: 30
  patience: 5
transformation:
  learning_rate: 5.0e-4
  batch_size: 64
  epochs: 5
cross_entropy: *recipe
self_critical:
  learning_rate: 5.0e-5
  batch_size: 32
  epochs: 20
  patience: 5
  samples: 5
  baseline: greedy  # [paper]
trainer:
  gradient_clip_val: 5.0
search:
  beam: 5  # [paper]
sizes:
  small:
    self_critical: {epochs: 3}
  tiny:
    self_critical: {epochs: 1}
