# AoANet (Huang et al. 2019). Published CIDEr: 129.8 after self-critical training.
# Values marked [authors] come from the authors' code. The rest are our choice, mostly inherited from fc.yaml.
preset: fc
method: aoa
model:  # [authors]
  hidden: 1024
  embedding: 1024
aoa:  # [authors]
  layers: 6
  heads: 8
  dropout: 0.3
cross_entropy:
  learning_rate: 2.0e-4  # [authors]
  epochs: 25  # [authors]
self_critical:
  learning_rate: 2.0e-5  # [authors]
search:
  beam: 2  # [authors]
sizes:
  paper:
    cross_entropy:
      label_smoothing: 0.2  # [authors]
      scheduled_sampling: 0.2  # [authors] Their code raises it to this value in steps.
      scheduled_sampling_epochs: 25
  small:
    aoa: {layers: 1, heads: 4}
    cross_entropy: {learning_rate: 2.0e-3}
    self_critical: {learning_rate: 2.0e-4}
  tiny:
    aoa: {layers: 1, heads: 2, dropout: 0.1}
