# Up-Down+HSG, for a dataset of facebook/dinov2-small features. It has no committed records.
title: Flickr8k with DINOv2
settings: {size: small}
columns: [Bleu_4, METEOR, ROUGE_L, CIDEr, val_cider, dangling_share]
rows:
  - name: Up-Down+HSG (XE)
    preset: updown-hsg
    stage: cross_entropy
  - name: Up-Down+HSG (SC)
    preset: updown-hsg
    stage: self_critical
