# A teacher with SigLIP 2 features, for a student on a dataset of ResNet-18 features.
# First run flickr8k-best with out=studies/best. docs/results.md has the commands and the results.
title: A teacher with better features
split: val
settings:
  size: small
  cross_entropy.epochs: 4
  self_critical.epochs: 0
columns: [Bleu_4, CIDEr, val_nll]
rows:
  - {name: FC, preset: fc}
  - name: FC matching the teacher's words
    preset: fc-hsg
    settings: {hsg.teacher: studies/best/runs/ltg-plus/seed-0/cross_entropy/best.ckpt}
    against: [FC]
