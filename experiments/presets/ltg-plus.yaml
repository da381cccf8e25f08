# A Transformer whose guides add their scores to its output logits. This method is ours, and has no paper.
# Its control is the same preset with guides=[].
preset: transformer
guides: [words, neighbours]
