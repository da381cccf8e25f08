import pytest
import torch
from pycocoevalcap.cider.cider import Cider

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
    metric = CiderMetric(vocabulary.encode(REFERENCES))
    for positions in ([3, 1], [0], [2, 3]):
        metric.update(tokens[positions], torch.tensor(positions))
    theirs, each = Cider().compute_score(
        dict(enumerate(REFERENCES)), dict(enumerate([c] for c in CANDIDATES))
    )
    assert metric.compute().item() == pytest.approx(theirs, abs=1e-5)
    metric.reset()
    metric.update(tokens[:1], torch.tensor([0]))
    assert metric.compute().item() == pytest.approx(each[0], abs=1e-5)
