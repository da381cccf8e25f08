import math
from collections import Counter

import pytest
import torch

from datamodules.dataset import Dataset
from guidecap.runs.metrics_file import read_metrics
from lightning_modules.diagnosis.learning import counting_saturated_gates
from tests.lightning_modules.generated import batch_of, build, start

WARNING = "has learnt no more than word frequencies"


@pytest.mark.parametrize(("rate", "warns"), [(0, True), (0.03, False)])
def test_training_warns_only_of_a_decoder_that_frequencies_match(guidecap, quick, tmp_path, rate, warns):
    settings = [f"cross_entropy.learning_rate={rate}", "cross_entropy.batch_size=2"]
    outcome = guidecap("train", "fc", *quick, *settings, f"out={tmp_path}")
    assert outcome.code == 0 and outcome.err.count(WARNING) == warns


def test_the_unigram_nll_is_that_of_the_training_frequencies(trained, scenes_data):
    run, images = trained("fc", "captions.min_count=1", "captions.max_length=40"), Dataset(scenes_data).images
    train, val = (
        [[*text.split(), "END"] for image in images if image.split == split for text in image.tokenised]
        for split in ("train", "val")
    )
    counts = Counter(word for caption in train for word in caption)
    total = counts.total() + len(counts) + 1  # One more of each, and of the unknown word.
    expected = -sum(math.log((counts[word] + 1) / total) for caption in val for word in caption) / len(val)
    logged = [row for row in read_metrics(run / "metrics.csv") if "val/loss" in row]
    assert logged[0]["val/unigram_nll"] == pytest.approx(expected, rel=1e-4)
    assert 0 <= logged[0]["val/saturated_gates"] < 0.5


def test_the_review_steps_have_their_own_share_of_saturated_gates():
    module, batch = start(build("review-net"), "cross_entropy"), batch_of()
    for parameter in module.parameters():
        torch.nn.init.zeros_(parameter)
    module.captioner.decoder.from_word.bias.data[:8] = -6  # One gate of the four.
    module.captioner.reviewer.units[0].lstm.from_step.bias.data[:] = 6  # One step of the three.
    with counting_saturated_gates(module) as shares:
        module.losses(batch)
    found = {name: float(total / items) for name, (total, items) in shares.items()}
    assert found == pytest.approx({"saturated_gates": 1 / 4, "saturated_review_gates": 1 / 3})


def test_a_whole_sequence_call_shows_the_same_gates_as_single_steps():
    decoder, seen = build("fc").captioner.decoder, []
    lstm, words, zeros = decoder.lstm, torch.randn(3, 2, 5), torch.zeros(2, 8)
    lstm.watch, state = seen.append, (zeros, zeros)
    for word in words:
        state = lstm(*state, known=decoder.from_word(word))
    weights = decoder.from_word.weight, lstm.from_step.weight
    lstm.kernels.sequence(words, weights, decoder.from_word.bias[None], (zeros, zeros), lstm.watch)
    torch.testing.assert_close(torch.stack(seen[:3]), seen[3], rtol=1e-4, atol=1e-4)
