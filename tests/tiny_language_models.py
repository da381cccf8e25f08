"""Causal language models with random weights, each in a folder with a small tokenizer."""

import torch
import transformers

from tests.tiny_tokenizer import save_tokenizer

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SIZES | {"num_key_value_heads": 2, "intermediate_size": 24}
FAMILIES = {
    "gpt2": SIZES,
    "llama": GROUPED | {"tie_word_embeddings": False},
    # It has scaled embeddings, a sliding window, and caps on its attention and its logits.
    "gemma2": GROUPED | {"head_dim": 6, "sliding_window": 4, "attn_logit_softcapping": 2.0},
    "bloom": SIZES,  # Its attention cannot be replaced.
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},  # Attention is not all that it has.
    "bert": SIZES | {"intermediate_size": 24},  # It is not causal.
}


def save_language_model(folder, family="gpt2", texts=("A red square is left of a blue circle.",), **options):
    save_tokenizer(folder, texts, merges=40)
    tokens = {"vocab_size": 300, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, **{"initializer_range": 0.5} | tokens | FAMILIES[family] | options
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
