# distilgpt2 with LoRA for one epoch, for a dataset of SigLIP 2 features. It needs guidecap[peft].
# docs/results.md has the dataset's command and the results.
title: A language model on Flickr8k with SigLIP 2
settings:
  size: small
  search.length_penalty: 1
columns: [Bleu_4, ROUGE_L, CIDEr, val_cider]
rows:
  - {name: distilgpt2 with LoRA, preset: language-model}
