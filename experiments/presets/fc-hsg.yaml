# FC+HSG (Wu and Mooney 2019). Published CIDEr: 96.1 after cross-entropy, 107.5 after self-critical training.
preset: fc
method: fc-hsg
