import json

import pytest
import torch

from callbacks.self_critical_cider import bleu_reward, cider_reward
from datamodules.vocabulary import END
from guidecap.config.methods import build_reward
from guidecap.config.recipes import resolve
from guidecap.errors import ExperimentError
from tests.lightning_modules.generated import padded, references_of

REFERENCES = references_of([[[2, 3, 4, 5, 6, END]], [[7, 8, END]]])
SAMPLES = (*padded([[[2, 3, 4, 5, 6, END], [2, 3, 4, 5, END], [2, 3, 4, 5, 6]]]), torch.tensor([0]))


def brevity(references):
    return lambda tokens, lengths, positions: -lengths


def test_only_a_caption_that_ends_as_a_reference_does_has_full_bleu():
    whole, *others = bleu_reward(REFERENCES)(*SAMPLES)[0].tolist()
    assert whole == pytest.approx(1) and max(others) < 0.9


def test_a_mixed_reward_is_the_weighted_sum():
    config = resolve("fc", [f"self_critical.reward={{cider: 1, bleu: 0.5, '{__name__}:brevity': 1e-1}}"])
    cider, bleu = (build(REFERENCES)(*SAMPLES) for build in (cider_reward, bleu_reward))
    mixed = build_reward(config.self_critical)(REFERENCES)
    torch.testing.assert_close(mixed(*SAMPLES), cider + 0.5 * bleu - 0.1 * SAMPLES[1])
    assert len(list(mixed.buffers())) > 3  # So they follow it to a GPU.


def test_a_run_trains_with_a_mixed_reward_and_its_scores_say_so(trained, guidecap):
    run = trained("fc", "self_critical.reward={cider: 1, bleu: 0.5}")
    found = json.loads(guidecap("evaluate", run, "--metrics", "cider", "--json").out)
    assert "0.5*bleu-4-with-end+1*cider-d-with-end" in str(found["signature"])


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("{cidre: 1}", "must be cider, bleu, module"),
        ("{cider: 0}", "not all 0"),
        ("{}", "not all 0"),
        ("{cider: .inf}", "reward"),
        ("{cider: much}", "a number for each"),
        ("{'nowhere:f': 1}", "cannot be imported"),
    ],
)
def test_a_wrong_mix_is_refused(reward, message):
    with pytest.raises(ExperimentError, match=message):
        resolve("fc", [f"self_critical.reward={reward}"])
