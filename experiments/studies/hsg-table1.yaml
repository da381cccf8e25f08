# Wu and Mooney 2019, Table 1. The λ = 0 rows are ours: they start from the teacher's weights like the guided
# student, so they tell the guidance apart from the head start.
title: Hidden State Guidance
seeds: [0, 1, 2]
columns: [Bleu_4, METEOR, ROUGE_L, CIDEr]
rows:
  - name: FC, cross-entropy
    preset: fc
    stage: cross_entropy
    published: {Bleu_4: 32.9, METEOR: 25.0, ROUGE_L: 54.0, CIDEr: 95.4, SPICE: 17.9}
  - name: FC + HSG at λ = 0, cross-entropy
    preset: fc-hsg
    stage: cross_entropy
    settings: &unguided {hsg.cross_entropy_weight: 0, hsg.self_critical_weight: 0}
  - name: FC + HSG, cross-entropy
    preset: fc-hsg
    stage: cross_entropy
    published: {Bleu_4: 33.2, METEOR: 25.5, ROUGE_L: 53.9, CIDEr: 96.1, SPICE: 18.3}
  - name: Up-Down, cross-entropy
    preset: updown
    stage: cross_entropy
    published: {Bleu_4: 36.0, METEOR: 27.0, ROUGE_L: 56.3, CIDEr: 113.1, SPICE: 20.4}
  - name: Up-Down + HSG at λ = 0, cross-entropy
    preset: updown-hsg
    stage: cross_entropy
    settings: *unguided
  - name: Up-Down + HSG, cross-entropy
    preset: updown-hsg
    stage: cross_entropy
    published: {Bleu_4: 35.6, METEOR: 27.3, ROUGE_L: 56.7, CIDEr: 113.9, SPICE: 20.6}
  - name: FC, self-critical
    preset: fc
    stage: self_critical
    published: {Bleu_4: 32.8, METEOR: 25.0, ROUGE_L: 54.2, CIDEr: 104.0, SPICE: 18.5}
  - name: FC + HSG at λ = 0, self-critical
    preset: fc-hsg
    stage: self_critical
    settings: *unguided
  - name: FC + HSG, self-critical
    preset: fc-hsg
    stage: self_critical
    published: {Bleu_4: 33.9, METEOR: 25.9, ROUGE_L: 54.8, CIDEr: 107.5, SPICE: 18.4}
  - name: Up-Down, self-critical
    preset: updown
    stage: self_critical
    published: {Bleu_4: 36.3, METEOR: 27.5, ROUGE_L: 56.8, CIDEr: 120.7, SPICE: 21.4}
  - name: Up-Down + HSG at λ = 0, self-critical
    preset: updown-hsg
    stage: self_critical
    settings: *unguided
  - name: Up-Down + HSG, self-critical
    preset: updown-hsg
    stage: self_critical
    published: {Bleu_4: 37.4, METEOR: 28.0, ROUGE_L: 57.7, CIDEr: 124.0, SPICE: 21.5}
