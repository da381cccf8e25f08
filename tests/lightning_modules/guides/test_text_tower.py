import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from datamodules.batch import Images
from datamodules.errors import DataError
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from guidecap.scenes import COLOURS, draw_scenes
from lightning_modules.guides.retrieval import Retrieved
from lightning_modules.guides.text_tower import TextTower, _from_transformers
from lightning_modules.guides.training_set import TrainingSet
from lightning_modules.guides.words import Words

CLIP = "vit_base_patch32_clip_224.openai"


def training_set(path):
    data = KarpathyDataModule(path, min_count=1)
    return TrainingSet(data.dataset, data.vocabulary)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_transformers_model_gives_its_own_similarities(family, tmp_path):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "dog": 3, "cat": 4, "<end>": 5}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 5)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {
        "vocab_size": 6,
        "max_position_embeddings": 7,
        "bos_token_id": 1,
        "eos_token_id": 5,
        "pad_token_id": 0,
    }
    config = getattr(transformers, f"{family}Config")(
        text_config=sizes | text, vision_config=sizes | {"image_size": 8, "patch_size": 4}
    )
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    pixels = torch.randn(2, 3, 8, 8)
    tokens = tokenizer(["a dog", "a cat a dog"], padding="max_length", max_length=7, return_tensors="pt")
    expected = model(input_ids=tokens["input_ids"], pixel_values=pixels)

    towers = _from_transformers(str(tmp_path), torch.device("cpu"))
    assert_close(normalize(towers.encode_text(["A dog", "a cat a dog"])), expected.text_embeds)
    pooled = model.vision_model(pixel_values=pixels).pooler_output
    assert_close(normalize(pooled @ towers.image_projection), expected.image_embeds)


def test_features_without_a_text_tower_are_told_what_works(scenes_data):
    with pytest.raises(DataError, match=r"pixels, which has no text tower\. Use guides=\[neighbours\]"):
        Words().fit(training_set(scenes_data))


@pytest.mark.slow
def test_clip_knows_the_colours_and_refuses_another_models_features(tmp_path):
    pytest.importorskip("open_clip")
    captions = draw_scenes(tmp_path, train=24, val=8, test=1)
    prepare(tmp_path / "data", captions=[captions], images=tmp_path / "images", backbone=CLIP, grid=1)
    train, data = training_set(tmp_path / "data"), KarpathyDataModule(tmp_path / "data", min_count=1)
    images = Images.stack([data.dataset.features(index) for index in data.indices("val")])
    truths = [data.dataset.images[index].captions[0] for index in data.indices("val")]
    colours = [colour for colour in COLOURS if colour in data.vocabulary]
    tokens = [2 + data.vocabulary.words.index(colour) for colour in colours]
    for guide in (Words(), Retrieved(count=8)):
        guide.fit(train)
        best = guide(images)[:, tokens].argmax(dim=1)
        assert sum(colours[at] in truth for at, truth in zip(best, truths, strict=True)) >= 5

    train.extractor = None  # As imported features have it.
    assert TextTower(train, CLIP).image_projection.shape == (768, 512)
    train.pooled = train.pooled.flip(1)
    with pytest.raises(DataError, match="did not make these images' global vectors"):
        TextTower(train, CLIP)
