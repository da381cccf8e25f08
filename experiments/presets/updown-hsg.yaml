# Up-Down+HSG (Wu and Mooney 2019). Published CIDEr: 113.9 after cross-entropy, 124.0 after self-critical training.
preset: updown
method: updown-hsg
