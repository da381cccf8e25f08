"""External models: other people's image-to-text models of `transformers`, as baselines."""
