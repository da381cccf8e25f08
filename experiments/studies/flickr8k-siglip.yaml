# Our variants of both methods, each after its strongest control, for a dataset of SigLIP 2 features.
# docs/results.md has the dataset's command and the results. bf16 is slow on a CPU that has no instructions for it.
title: Flickr8k with SigLIP 2
settings: {size: small, trainer.precision: bf16-mixed}
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider]
rows:
  - {name: MIL-Soft-Attention, preset: mil-soft-attention, settings: &short {cross_entropy.epochs: 4}}
  - {name: LTG-Soft-Attention, preset: ltg-soft-attention, settings: *short}
  - {name: LTG with unit length, preset: ltg-soft-attention, settings: {<<: *short, ltg.unit_length: true}}
  - name: FC+HSG at λ = 0 (XE)
    preset: fc-hsg
    stage: cross_entropy
    settings: &unguided {hsg.cross_entropy_weight: 0, hsg.self_critical_weight: 0}
  - {name: FC+HSG at λ = 0 (SC), preset: fc-hsg, settings: *unguided}
  - {name: With a KL to its own start, preset: fc-hsg, settings: {<<: *unguided, self_critical.kl: 0.03}}
