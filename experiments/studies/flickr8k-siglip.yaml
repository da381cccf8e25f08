# HSG, and LTG with a guide that starts at random, against their strict controls, on SigLIP 2 features.
# docs/results.md has the dataset's command and the results.
title: Flickr8k with SigLIP 2
seeds: [0, 1, 2]
settings: {size: small, cross_entropy.epochs: 4, captions.tokenizer: letters}
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider]
rows:
  - {name: MIL-Soft-Attention, preset: mil-soft-attention}
  - {name: LTG-Soft-Attention from random, preset: ltg-soft-attention, settings: {ltg.start: random}, against: [MIL-Soft-Attention]}
  - name: FC+HSG at λ = 0 (XE)
    preset: fc-hsg
    stage: cross_entropy
    settings: &unguided {hsg.cross_entropy_weight: 0, hsg.self_critical_weight: 0}
  - {name: FC+HSG (XE), preset: fc-hsg, stage: cross_entropy, against: [FC+HSG at λ = 0 (XE)]}
  - {name: FC+HSG at λ = 0 (SC), preset: fc-hsg, settings: *unguided}
  - {name: FC+HSG (SC), preset: fc-hsg, against: [FC+HSG at λ = 0 (SC)]}
