import numpy as np
import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device

from datamodules.collation import Collator, Example
from datamodules.errors import DataError
from datamodules.features.record import Features
from datamodules.given_fields import describe_fields, given_fields
from datamodules.store.extras import ExtraField
from datamodules.vocabulary import Vocabulary

FEATURES = Features.checked(np.ones((2, 3)), None, None)
EXAMPLES = [
    Example(FEATURES, 7, ["A dog."], {"place": "park", "boxes": np.ones((1, 2), np.uint8), "weight": [0.5]}),
    Example(
        FEATURES,
        "b.png",
        ["Dog", "A dog, a cat"],
        {"place": "", "boxes": np.full((2, 2), 3, np.uint8), "weight": [2.0, 3.0]},
    ),
]


@pytest.fixture
def collated():
    collator = Collator(vocabulary := Vocabulary(["a", "dog"]), max_length=4)
    encoded = vocabulary.encode([list(map(vocabulary.tokenise, each.captions)) for each in EXAMPLES])
    return move_data_to_device((collator.images(EXAMPLES), collator.captions(EXAMPLES, encoded)), "cpu")


def test_a_batch_has_ids_text_and_padded_fields(collated):
    images, captions = collated
    assert images.ids == [7, "b.png"] and images.extras["place"] == ["park", ""]
    assert images.extras["boxes"].tolist() == [[[1, 1], [0, 0]], [[3, 3], [3, 3]]]
    assert images.on(torch.device("meta")).extras["boxes"].is_meta
    assert captions.text == [["A dog."], ["Dog", "A dog, a cat"]]
    assert captions.extras["weight"].tolist() == [[0.5, 0], [2, 3]]
    weights = captions.unpack(captions.per_token(captions.extras["weight"]))
    assert weights.tolist() == [[[0.5, 0.5, 0.5, 0], [0] * 4], [[2, 2, 0, 0], [3] * 4]]


def test_a_field_that_is_not_there_is_named_with_the_fix(collated):
    images, captions = collated
    with pytest.raises(DataError, match=r"only 'place', 'boxes'.*--field weight=VALUE"):
        images.on(torch.device("cpu")).extras["weight"]
    with pytest.raises(DataError, match="--keep place:caption"):
        captions.extras["place"]
    with pytest.raises(ValueError, match=r"values\[captions.image\]"):
        captions.per_token(torch.ones(2))


DESCRIBED = describe_fields(
    {"zip": "0", "year": 1, "angle": 0.5, "boxes": np.ones((1, 2)), "weight": [1]},
    {"boxes": ExtraField("image", "array", "float64", (None, 2))},
)


def test_a_new_pictures_fields_take_the_types_of_training(tmp_path):
    np.save(tmp_path / "boxes.npy", np.ones((5, 2), int))
    given = {"zip": "01234", "year": "1999", "angle": 3, "boxes": str(tmp_path / "boxes.npy")}
    extras = (
        Collator(Vocabulary([]), 4).images([Example(FEATURES, extras=given_fields(given, DESCRIBED))]).extras
    )
    assert (extras["zip"], extras["year"].tolist(), extras["boxes"].shape) == (["01234"], [1999], (1, 5, 2))
    assert extras["angle"].dtype == extras["boxes"].dtype == torch.float32


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"yaer": 1}, "no field 'yaer'. They have only zip, year, angle, boxes"),
        ({"zip": 1234}, "zip must be text"),
        ({"year": 1.5}, "year must be a whole number"),
        ({"year": "soon"}, "year must be a whole number"),
        ({"angle": "nan"}, "angle must be a finite number"),
        ({"angle": None}, "angle must be a finite number"),
        ({"angle": [1, 2]}, "angle must be a finite number"),
        ({"boxes": np.ones((2, 3))}, "of N × 2 finite numbers"),
        ({"boxes": "absent.npy"}, "absent.npy cannot be read"),
        ({"boxes": __file__}, "or a .npy file"),
    ],
)
def test_a_wrong_field_is_refused(given, message):
    with pytest.raises(DataError, match=message):
        given_fields(given, DESCRIBED)
