"""Loading a model, captioning a split, saved scores and comparison."""
