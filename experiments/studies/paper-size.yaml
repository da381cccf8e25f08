# Does every preset of both papers learn at size=paper? One epoch of each stage shows it, on a small dataset.
# docs/results.md has the dataset's command and the results.
title: One epoch at the papers' sizes
split: val
beam: 1
settings: {teacher.epochs: 1, transformation.epochs: 1, cross_entropy.epochs: 1}
columns: [val_nll, unigram_nll, saturated_share, CIDEr]
rows:
  - {name: Soft Attention, preset: soft-attention}
  - {name: MIL-Soft-Attention, preset: mil-soft-attention}
  - {name: LTG-Soft-Attention, preset: ltg-soft-attention}
  - {name: Review Net, preset: review-net}
  - {name: MIL-Review-Net, preset: mil-review-net}
  - {name: LTG-Review-Net, preset: ltg-review-net}
  - {name: LSTM-A5, preset: lstm-a5}
  - {name: FC (XE), preset: fc, stage: cross_entropy, settings: &brief {self_critical.epochs: 1}}
  - {name: FC (SC), preset: fc, settings: *brief}
  - {name: FC+HSG (XE), preset: fc-hsg, stage: cross_entropy, settings: *brief}
  - {name: FC+HSG (SC), preset: fc-hsg, settings: *brief}
  - {name: Up-Down (XE), preset: updown, stage: cross_entropy, settings: *brief}
  - {name: Up-Down (SC), preset: updown, settings: *brief}
  - {name: Up-Down+HSG (XE), preset: updown-hsg, stage: cross_entropy, settings: *brief}
  - {name: Up-Down+HSG (SC), preset: updown-hsg, settings: *brief}
