# Up-Down (Anderson et al. 2018) as reported by Wu and Mooney 2019. Published CIDEr: 113.1, then 120.7.
preset: fc
method: updown
model:  # [ours]
  hidden: 1000
  embedding: 1000
  attention: 512
sizes:
  small: &wide
    hsg:  # Read only by the HSG presets that build on this one.
      self_critical_weight: 1.0e-4  # [ours] With two wide layers, FC's value cuts the captions short.
  paper: *wide
