"""Image-to-text models of transformers with random weights, small enough to build in a test."""

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from guidecap.evaluation.external.captioner import CHAT_PROMPT

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = "a red blue green circle square above below left of and the photo user assistant"
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
TOKENS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SIZE = {"height": 16, "width": 16}
TEMPLATE = (
    "[CLS] user {% for part in messages[0].content %}{{ part.text or '<image>' }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


def save_captioner(folder, kind="chat", seed=0):
    """`kind` is chat (SmolVLM's architecture), git, blip or encoder-decoder."""
    torch.manual_seed(seed)
    model, *processors = {"chat": _chat, "git": _git, "blip": _blip, "encoder-decoder": _encoder_decoder}[
        kind
    ]()
    for weight in (each for each in model.parameters() if each.ndim > 1):
        torch.nn.init.normal_(weight, std=0.7)  # Large, so that the caption depends on the image.
    for part in (model, *processors):
        part.save_pretrained(folder)
    return folder


def _tokenizer():
    """Like BERT's, it puts a start and an end token around a text."""
    words = dict.fromkeys([*SPECIAL, *WORDS.split(), *CHAT_PROMPT.split()])
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = dict(zip(("pad_token", "unk_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def _text(tokenizer):
    return LAYERS | TOKENS | {"vocab_size": len(tokenizer)}


def _chat():
    """It cuts an image into 16-pixel tiles, so that images of different shapes need padding."""
    tiles = tf.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    processor = tf.Idefics3Processor(tiles, _tokenizer(), image_seq_len=1, chat_template=TEMPLATE)
    config = tf.Idefics3Config(
        vision_config=VISION,
        text_config=_text(processor.tokenizer) | {"model_type": "llama", "num_key_value_heads": 2},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
        scale_factor=2,
    )
    model = tf.Idefics3ForConditionalGeneration(config)
    model.generation_config.suppress_tokens = [processor.image_token_id]
    return model, processor


def _git():
    tokenizer = _tokenizer()
    model = tf.GitForCausalLM(tf.GitConfig(vision_config=VISION, **_text(tokenizer)))
    return model, tf.GitProcessor(tf.CLIPImageProcessor(size=SIZE, crop_size=SIZE), tokenizer)


def _blip():
    text = _text(tokenizer := _tokenizer()) | {"sep_token_id": 3, "encoder_hidden_size": 16}
    model = tf.BlipForConditionalGeneration(tf.BlipConfig(text_config=text, vision_config=VISION))
    return model, tf.BlipProcessor(tf.BlipImageProcessor(size=SIZE), tokenizer)


def _encoder_decoder():
    decoder = tf.GPT2Config(
        vocab_size=len(tokenizer := _tokenizer()), n_embd=16, n_layer=1, n_head=2, **TOKENS
    )
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(tf.ViTConfig(**VISION), decoder)
    model = tf.VisionEncoderDecoderModel(config)
    model.generation_config.update(decoder_start_token_id=2, **TOKENS)
    return model, tf.ViTImageProcessor(size=SIZE), tokenizer
