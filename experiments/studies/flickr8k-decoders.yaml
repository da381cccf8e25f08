# The decoders of docs/methods/decoders.md on the flickr8k study's dataset. They share its records.
title: Other decoders on Flickr8k
settings: {size: small, captions.tokenizer: letters}
share: false
columns: [Bleu_4, METEOR, ROUGE_L, CIDEr, val_cider]
rows:
  - {name: Att2in (XE), preset: att2in, stage: cross_entropy}
  - {name: AoA (XE), preset: aoa, stage: cross_entropy}
  - {name: Transformer (XE), preset: transformer, stage: cross_entropy}
  - {name: Transformer+HSG (XE), preset: transformer-hsg, stage: cross_entropy}
  - {name: LTG-Transformer from random (XE), preset: ltg-transformer, settings: {ltg.start: random}, stage: cross_entropy}
  - {name: Att2in (SC), preset: att2in}
  - {name: AoA (SC), preset: aoa}
  - {name: Transformer (SC), preset: transformer}
  - {name: Transformer+HSG (SC), preset: transformer-hsg}
  - {name: LTG-Transformer from random (SC), preset: ltg-transformer, settings: {ltg.start: random}}
