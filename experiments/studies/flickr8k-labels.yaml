# A teacher's captions for images that have none, for a dataset in which only 1,000 training images have captions.
# The first two rows are the teachers of the last two, so give out=studies/labels, and first run with --rows 1,2.
# docs/results.md has the commands and the results.
title: A teacher's captions for unlabelled images
split: val
settings:
  size: small
  cross_entropy.epochs: 16
  self_critical: {epochs: 2, kl: 0.03, learning_rate: 2.0e-4}
  trainer.check_val_every_n_epoch: 2
columns: [Bleu_4, CIDEr]
rows:
  - {name: FC, preset: fc}
  - {name: "ltg-plus, the teacher", preset: ltg-plus}
  - name: FC with its own captions
    preset: fc-hsg
    settings:
      hsg: {teacher: studies/labels/runs/fc/seed-0, labels: 1, match_weight: 0}
      cross_entropy.epochs: 4  # An epoch has six times as many images.
    against: [FC]
  - name: FC with the teacher's captions
    preset: fc-hsg
    settings:
      hsg: {teacher: studies/labels/runs/ltg-plus/seed-0, labels: 1, match_weight: 0}
      cross_entropy.epochs: 4
    against: [FC, FC with its own captions]
