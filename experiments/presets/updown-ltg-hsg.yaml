# Up-Down with both LTG's guiding network and HSG's teacher. Neither paper reports this combination.
preset: updown-hsg
method: updown-ltg-hsg
attributes:  # The same settings as in the LTG presets.
  restval: false
  learning_rate: 1.0e-3
  batch_size: 64
  epochs: 50
  patience: 2
