# Up-Down with both papers' guidance. Neither paper reports it.
preset: updown-hsg
method: updown-ltg-hsg
attributes:  # as for the LTG presets
  restval: false
  learning_rate: 1.0e-3
  batch_size: 64
  epochs: 50
  patience: 2
