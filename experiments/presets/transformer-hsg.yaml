# A Transformer with Hidden State Guidance on each decoder layer's output. No paper reports this combination.
preset: transformer
method: transformer-hsg
