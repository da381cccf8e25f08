# A Transformer that trains on stored features, then with its encoder from pixels, and then self-critically.
# It needs a dataset made with `prepare --store-images`. Any other preset does the same when it is given `encoder`.
preset: transformer
encoder: auto
