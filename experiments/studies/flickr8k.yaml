# The papers' systems at size=small. docs/results.md has the dataset's command and the results.
# XE is after cross-entropy training, and SC after self-critical training. Only rows with three seeds are tested.
title: Flickr8k
seeds: [0, 1, 2]
settings: {size: small, captions.tokenizer: letters}
columns: [Bleu_4, METEOR, ROUGE_L, CIDEr, val_cider, dangling_share]
rows:
  - {name: Soft Attention, preset: soft-attention}
  - {name: MIL-Soft-Attention, preset: mil-soft-attention}
  - {name: LTG-Soft-Attention from random, preset: ltg-soft-attention, settings: {ltg.start: random}, against: [Soft Attention, MIL-Soft-Attention]}
  - {name: Review Net, preset: review-net}
  - {name: MIL-Review-Net, preset: mil-review-net}
  - {name: LTG-Review-Net from random, preset: ltg-review-net, settings: {ltg.start: random}, against: [Review Net, MIL-Review-Net]}
  - {name: LSTM-A5, preset: lstm-a5, seeds: [0]}
  - {name: FC (XE), preset: fc, stage: cross_entropy}
  - name: FC+HSG at λ = 0 (XE)
    preset: fc-hsg
    stage: cross_entropy
    settings: &unguided {hsg.cross_entropy_weight: 0, hsg.self_critical_weight: 0}
  - {name: FC+HSG (XE), preset: fc-hsg, stage: cross_entropy, against: [FC (XE), FC+HSG at λ = 0 (XE)]}
  - {name: FC (SC), preset: fc, stage: self_critical}
  - {name: FC+HSG at λ = 0 (SC), preset: fc-hsg, stage: self_critical, settings: *unguided}
  - {name: FC+HSG (SC), preset: fc-hsg, stage: self_critical, against: [FC (SC), FC+HSG at λ = 0 (SC)]}
  - {name: Up-Down (XE), preset: updown, stage: cross_entropy, seeds: [0, 1]}
  - {name: Up-Down+HSG at λ = 0 (XE), preset: updown-hsg, stage: cross_entropy, seeds: [0, 1], settings: *unguided}
  - {name: Up-Down+HSG (XE), preset: updown-hsg, stage: cross_entropy, seeds: [1]}
  - {name: Up-Down (SC), preset: updown, stage: self_critical, seeds: [0, 1]}
  - {name: Up-Down+HSG at λ = 0 (SC), preset: updown-hsg, stage: self_critical, seeds: [0, 1], settings: *unguided}
  - {name: Up-Down+HSG (SC), preset: updown-hsg, stage: self_critical, seeds: [1]}
  - {name: LTG-Soft-Attention from random (ensemble), preset: ltg-soft-attention, settings: {ltg.start: random}, ensemble: true, against: [LTG-Soft-Attention from random]}
