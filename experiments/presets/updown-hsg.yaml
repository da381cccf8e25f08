# Up-Down+HSG (Wu and Mooney 2019). Published CIDEr: 113.9, then 124.0.
preset: updown
method: updown-hsg
sizes:
  small: &wide
    hsg:
      self_critical_weight: 1.0e-4  # [ours] With two wide layers, FC's value cuts the captions short.
  paper: *wide
