# A Transformer with LTG's guiding vector added to each word embedding. No paper reports this combination.
preset: transformer
method: ltg-transformer
