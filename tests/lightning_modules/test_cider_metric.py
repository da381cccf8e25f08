import pytest
import torch
from pycocoevalcap.cider.cider import Cider

from caption_metrics.scoring import score_captions
from datamodules.tokenizers import TOKENIZERS, scorers_words
from datamodules.vocabulary import END, UNKNOWN, Vocabulary
from lightning_modules.cider_metric import CiderMetric
from tests.lightning_modules.generated import padded

REFERENCES = [
    ["a man riding a horse", "a jockey riding a brown horse", "a man on a horse"],
    ["a dog on a beach", "a brown dog sitting on a bench"],
    ["a cat on a bed"],
    ["a man with a cat", "a man sitting with a dog and a cat"],
]
CANDIDATES = ["a <unk> riding a horse", "a brown dog on a dog on a", "horse", "a man with a cat"]


def test_it_equals_pycocoevalcap_and_counts_a_repeated_image_once():
    vocabulary = Vocabulary.from_captions([each for own in REFERENCES for each in own], min_count=2)
    encoded = [vocabulary.encode([[caption]]).words.tolist() for caption in CANDIDATES]
    tokens, _ = padded([[[word if word < len(vocabulary) else UNKNOWN for word in each]] for each in encoded])
    assert (tokens[1] != END).all()  # A caption that was cut off.
    metric = CiderMetric(REFERENCES, vocabulary)
    for positions in ([3, 1], [0], [2, 3]):
        metric.update(tokens[positions], torch.tensor(positions))
    theirs, each = Cider().compute_score(
        dict(enumerate(REFERENCES)), dict(enumerate([c] for c in CANDIDATES))
    )
    assert metric.compute().item() == pytest.approx(theirs, abs=1e-5)
    metric.reset()
    metric.update(tokens[:1], torch.tensor([0]))
    assert metric.compute().item() == pytest.approx(each[0], abs=1e-5)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_it_is_the_score_of_the_decoded_text_whatever_the_tokenizer(tokenizer):
    raw = [
        ["A man's 2 T-shirts cannot dry.", "Two T-shirts that cannot dry at 10:30"],
        ["Gate B1, 10 metres (ahead).", "A sign for gate B1"],
        ["一只 小狗 在 草地 上", "小狗 在 草地 上 奔跑"],
        ["¿Dónde está el perro?", "El perro está aquí"],
    ]
    tokenise = TOKENIZERS[tokenizer]
    vocabulary = Vocabulary.from_captions([tokenise(each) for own in raw for each in own], min_count=1)
    tokens, _ = padded([[vocabulary.encode([[tokenise(own[0])]]).words.tolist()] for own in raw])
    metric = CiderMetric([scorers_words(own) for own in raw], vocabulary)
    metric.update(tokens, torch.arange(len(raw)))
    written = {image: vocabulary.decode(each) for image, each in enumerate(tokens[:, 0].tolist())}
    expected = score_captions(written, dict(enumerate(raw)), ["cider"]).values["CIDEr"]
    assert expected > 1 and metric.compute().item() == pytest.approx(expected, abs=1e-4)
