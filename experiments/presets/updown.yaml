# Up-Down (Anderson et al. 2018) as reported by Wu and Mooney 2019.
# Published CIDEr: 113.1 after cross-entropy, 120.7 after self-critical training.
preset: fc
method: updown
model:  # [ours]
  hidden: 1000
  embedding: 1000
  attention: 512
sizes:
  small: &wide
    hsg:  # Only the HSG presets that build on this one use this value.
      self_critical_weight: 1.0e-4  # [ours] With two wide LSTM layers, the value in fc.yaml makes captions too short.
  paper: *wide
