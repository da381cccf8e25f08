# A KL to HSG's teacher and its controls, for a dataset of CLIP ViT-B/32 features. A seed's rows share the XE stage.
title: Flickr8k with CLIP
settings: {size: small}
columns: [Bleu_4, METEOR, ROUGE_L, CIDEr, val_cider, distinct_words]
rows:
  - name: FC+HSG at λ = 0 (XE)
    preset: fc-hsg
    stage: cross_entropy
    settings: &unguided {hsg.cross_entropy_weight: 0, hsg.self_critical_weight: 0}
  - name: FC+HSG at λ = 0 (SC)
    preset: fc-hsg
    settings: *unguided
  - name: With a KL to its own start (SC)
    preset: fc-hsg
    settings: {<<: *unguided, self_critical.kl: 0.03}
  - name: With a KL to the teacher (SC)
    preset: fc-hsg
    settings: {<<: *unguided, hsg.self_critical_kl: 0.03}
