# A pretrained language model that reads the image as a prefix, as in ClipCap (Mokady et al. 2021), and is adapted
# by LoRA (Hu et al. 2022). The training settings are our choice.
preset: fc
method: language-model
language_model:
  name: HuggingFaceTB/SmolLM2-135M
  train: lora
  rank: 16
captions:
  max_length: 20
model:
  dropout: 0.1
  standardise: true
cross_entropy:
  optimiser: adamw
  learning_rate: 5.0e-4
  weight_decay: 0.01
  schedule: cosine
  warmup_epochs: 0.1
  epochs: 5
  patience: null
self_critical:
  learning_rate: 2.0e-5
  baseline: mean
  epochs: 2
search:
  no_unknown: true
sizes:
  small:  # One epoch of many small steps. That is too short to over-fit, so there is no dropout.
    language_model: &cheap {name: distilbert/distilgpt2}
    model: &plain {dropout: 0.0}
    cross_entropy: {learning_rate: 1.0e-3, weight_decay: 0.01, warmup_epochs: 0.04, batch_size: 8, epochs: 1}
    self_critical: {learning_rate: 5.0e-5, batch_size: 8, epochs: 0}
  tiny:
    language_model: *cheap
    model: *plain
    cross_entropy: {learning_rate: 1.0e-3, weight_decay: 0.01, warmup_epochs: 0.1, batch_size: 8, epochs: 1}
    self_critical: {learning_rate: 5.0e-5, batch_size: 8, epochs: 0}
