import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from torch.utils._python_dispatch import TorchDispatchMode

from caption_metrics.cider import CiderD

REFERENCES = [
    [[1, 2, 3, 4, 5, 0], [1, 2, 2, 2, 6, 0], [0]],
    [[1, 7, 8, 9, 0]],
    [[3, 4, 5, 3, 4, 5, 3, 4, 0], []],
]
CANDIDATES = [[1, 2, 2, 4, 5, 0], [1, 7, 8, 9, 0], [3, 4, 5, 3, 4, 77, 78, 77]]


def build(references):
    captions = [caption for image in references for caption in image]
    words = np.array([word for caption in captions for word in caption], dtype=np.int32)
    return CiderD(words, np.array([len(c) for c in captions]), np.array([len(i) for i in references]))


def pad(candidates, filler=1, extra=0):
    """One sample for each image."""
    width = max(map(len, candidates)) + extra
    tokens = torch.tensor([[c + [filler] * (width - len(c))] for c in candidates], dtype=torch.long)
    return tokens, torch.tensor([[len(c)] for c in candidates]), torch.arange(len(candidates))


def official(references, candidates):
    def text(caption):
        return " ".join(map(str, caption))

    truths = {image: [text(caption) for caption in captions] for image, captions in enumerate(references)}
    return Cider().compute_score(truths, {image: [text(c)] for image, c in enumerate(candidates)})[1]


def captions_of(words):
    return st.lists(st.sampled_from(words), max_size=12)


@given(
    st.lists(
        st.tuples(
            st.lists(captions_of([0, 1, 2, 300_000]), min_size=1, max_size=7),
            captions_of([0, 1, 2, 5, 300_000, 300_001, 2**40]),
        ),
        min_size=1,
        max_size=6,
    ).filter(lambda images: any(any(references) for references, _ in images)),
    st.sampled_from([-100, 0, 1]),
    st.integers(0, 3),
)
def test_any_corpus_scores_as_in_pycocoevalcap(images, filler, extra):
    references, candidates = zip(*images, strict=True)
    scores = build(references)(*pad(candidates, filler, extra))
    np.testing.assert_allclose(scores[:, 0], official(references, candidates), atol=1e-5, rtol=0)


def test_samples_and_images_may_come_in_any_arrangement():
    tokens, lengths, _ = pad(CANDIDATES)
    images = torch.tensor([2, 0, 2])
    scores = build(REFERENCES)(tokens.transpose(0, 1).expand(3, -1, -1), lengths.T.expand(3, -1), images)
    expected = np.stack([official(REFERENCES, [candidate] * 3) for candidate in CANDIDATES], axis=1)
    np.testing.assert_allclose(scores, expected[images], atol=1e-5, rtol=0)


def test_autocast_changes_nothing():
    cider = build(REFERENCES)
    with torch.autocast("cpu", torch.bfloat16):
        scores = cider(*pad(CANDIDATES))
    assert scores.dtype == torch.float32
    assert torch.equal(scores, cider(*pad(CANDIDATES)))


def test_no_value_is_read_by_the_host():
    # Meta tensors have no values, so a scalar read or a data-dependent shape raises.
    cider = build(REFERENCES).to("meta")
    assert cider(*(tensor.to("meta") for tensor in pad(CANDIDATES))).shape == (3, 1)


def test_tables_stay_out_of_checkpoints():
    assert not build(REFERENCES).state_dict()


def test_a_very_long_reference_costs_the_other_images_nothing():
    class CountElements(TorchDispatchMode):
        total = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.total += result.numel()
            return result

    def work(cider):
        with CountElements() as counter:
            cider(*pad(CANDIDATES))
        return counter.total

    references, candidates = [*REFERENCES, [[1, 2, 3] * 20_000]], [*CANDIDATES, [1, 2, 3]]
    cider = build(references)
    short_with_the_same_ngrams = [[1, 2, 3] * 2]
    assert work(cider) == work(build([*REFERENCES, short_with_the_same_ngrams]))
    np.testing.assert_allclose(cider(*pad(candidates))[:, 0], official(references, candidates), atol=1e-5)


@pytest.mark.parametrize(
    ("words", "lengths", "references"),
    [([1, 2], [3], [1]), ([1], [1], [1, 0]), ([-1], [1], [1]), ([], [], [])],
)
def test_an_inconsistent_corpus_is_refused(words, lengths, references):
    with pytest.raises(ValueError, match=r"add up|needs a reference"):
        CiderD(np.array(words), np.array(lengths), np.array(references))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_scores_without_waiting():
    cider, inputs = build(REFERENCES).cuda(), [tensor.cuda() for tensor in pad(CANDIDATES)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.float16):
            scores = cider(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    np.testing.assert_allclose(scores[:, 0].cpu(), official(REFERENCES, CANDIDATES), atol=1e-5, rtol=0)
