"""Self-critical sequence training (Rennie et al. 2017): reward the samples that beat a baseline."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.decoding.sampling import generate
from lightning_modules.decoding.word_model import Decoded


class Reward(Protocol):
    def __call__(self, tokens: Tensor, lengths: Tensor, positions: Tensor, /) -> Tensor:
        """Scores (images, captions, time) tokens as (images, captions).

        `lengths` count the end token. `positions` are the images' places in the training split.
        """


class Rollout(NamedTuple):
    trace: Trace
    nll: Tensor  # (images, samples, time): each sampled token's −log p, zero after the end token
    rewards: Tensor  # (images, samples)
    baselines: Tensor  # (images, samples)
    log_probs: Tensor  # (tokens, vocabulary)

    def policy_loss(self) -> Tensor:
        return ((self.rewards - self.baselines) * self.nll.sum(dim=2)).sum()

    def kl_from(self, other: Reading) -> Tensor:
        """KL(other ‖ policy) between the next word's distributions, summed along the samples."""
        with torch.no_grad():
            target = other.log_probs(other.run(self.trace.captions))
        return self.trace.captions.masked(target.exp() * (target - self.log_probs)).sum()


@dataclass(frozen=True)
class SelfCritical:
    reward: Reward
    samples: int = 5
    baseline: str = "greedy"  # or "mean", of the image's other samples (Luo 2020)
    _: KW_ONLY
    reference_model: Captioner | None = None  # frozen, as it was when the stage began
    kl: float = 0.0  # the weight of the divergence from it

    def __post_init__(self) -> None:
        if self.baseline not in ("greedy", "mean") or self.samples < 1 + (self.baseline == "mean"):
            raise ValueError("baseline must be greedy, with at least one sample, or mean, with at least two")

    def sample(self, reading: Reading, max_length: int) -> Decoded:
        """The samples, followed by the greedy caption if that is the baseline."""
        return generate(reading, max_length, samples=self.samples, greedy=self.baseline == "greedy")

    def roll_out(self, reading: Reading, decoded: Decoded, positions: Tensor) -> Rollout:
        """Scores what was sampled, and reads it again with gradients, now packed and with known lengths."""
        with torch.no_grad():
            scores = self.reward(decoded.tokens, decoded.lengths, positions).float()
        rewards = scores[:, : self.samples]
        baselines = (
            scores[:, -1:].expand_as(rewards) if self.baseline == "greedy" else mean_of_others(rewards)
        )
        tokens, lengths = decoded.tokens[:, : self.samples], decoded.lengths[:, : self.samples]
        captions = backend_for(tokens).captions(tokens, lengths)
        trace = reading.run(captions)
        log_probs = reading.log_probs(trace)
        nll = nn.functional.nll_loss(log_probs, captions.targets, reduction="none")
        return Rollout(trace, captions.unpack(nll), rewards, baselines, log_probs)


def mean_of_others(values: Tensor) -> Tensor:
    """For each of (images, samples, ...), the mean over the image's other samples.

    It does not depend on the sample itself, so subtracting it leaves a policy gradient unbiased.
    """
    return (values.sum(dim=1, keepdim=True) - values) / (values.size(1) - 1)
