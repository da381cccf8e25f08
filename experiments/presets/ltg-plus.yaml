# A Transformer whose logits are guided by outside knowledge. It is ours, and guides=[] is its control.
preset: transformer
guides: [words, neighbours]
