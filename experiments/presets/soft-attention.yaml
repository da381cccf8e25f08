# Soft Attention (Xu et al. 2015) as trained by Jiang et al. 2018. Published CIDEr: 97.8.
# Every preset from that paper builds on this one. The paper uses the Mixed_7a layer of Inception-V3 as features.
# Each value is marked with its source: [paper] if the paper states it, [authors] if it comes from the authors'
# other published code, and [ours] if we chose it.
method: soft-attention
captions:
  min_count: 5  # [paper]
  max_length: 30  # [paper]
model:
  hidden: 2048  # [paper]
  embedding: 512  # [authors]
  attention: 512  # [authors]
  lstm_init_range: 0.1  # [paper] The other layers keep torch's default initialisation, which is our choice.
  dropout: 0.1  # [ours]
ltg:
  words: 1000  # [paper]
  weight: 10.0  # [paper]
  start: attributes  # [ours]
attributes:
  restval: false  # [paper]
  optimiser: adam  # [ours], like the rest of this stage
  learning_rate: 1.0e-3
  batch_size: 64
  epochs: 50
  patience: 2
cross_entropy:
  optimiser:
    adagrad:  # [paper]
      initial_accumulator_value: 1.0e-4  # [ours] With 0, the first updates saturate the LSTMs.
  learning_rate: 0.01  # [paper]
  weight_decay: 1.0e-4  # [paper]
  batch_size: 16  # [ours] It counts images, so a batch has 80 captions on COCO.
  epochs: 50  # [ours]
  patience: 5  # [ours]
search:
  beam: 3  # [paper]
sizes:
  paper:
    captions: {tokenizer: letters}  # [paper]
