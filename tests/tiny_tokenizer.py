"""A byte-level tokenizer like GPT-2's, small enough that most words are several pieces."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


def save_tokenizer(folder, texts, merges=20):
    """Gives the name that `captions.tokenizer` takes."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=257 + merges,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return f"hf:{folder}"
