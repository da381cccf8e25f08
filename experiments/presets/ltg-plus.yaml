# A Transformer with guides at its logits. It is ours, and guides=[] is its control.
preset: transformer
guides: [words, neighbours]
