"""The callback that turns any method to self-critical training."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from caption_metrics.bleu import SentenceBleu
from caption_metrics.cider import CiderD
from datamodules.vocabulary import References
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.self_critical import Reward, SelfCritical


def cider_reward(references: References) -> CiderD:
    """CIDEr-D in which the end token is a word. Otherwise captions learn to stop on "with a"."""
    ended = references.with_end()
    return CiderD(ended.words, ended.caption_lengths, ended.captions_per_image)


def bleu_reward(references: References) -> SentenceBleu:
    """Each caption's BLEU-4, with the end token as a word for the same reason."""
    ended = references.with_end()
    return SentenceBleu(ended.words, ended.caption_lengths, ended.captions_per_image)


class MixedReward(nn.Module):
    """A weighted sum. `partial(MixedReward, {cider_reward: 1, bleu_reward: 0.5})` goes where they would."""

    def __init__(
        self, weights: Mapping[Callable[[References], Reward], float], references: References
    ) -> None:
        super().__init__()
        self.parts = [(weight, build(references)) for build, weight in weights.items() if weight]
        self.on_device = nn.ModuleList(part for _, part in self.parts if isinstance(part, nn.Module))

    def forward(self, tokens: Tensor, lengths: Tensor, positions: Tensor) -> Tensor:
        scores = [weight * part(tokens, lengths, positions).float() for weight, part in self.parts]
        return torch.stack(scores).sum(dim=0)


class SelfCriticalCider(Callback):
    """Builds the reward from the training captions and hands it to the module.

    For another reward, pass a function from the training `References` to a `Reward`.
    `kl` weighs a divergence from the captioner as it was when the stage began.
    """

    def __init__(
        self,
        samples: int = 5,
        baseline: str = "greedy",
        reward: Callable[[References], Reward] = cider_reward,
        kl: float = 0.0,
    ) -> None:
        self.samples, self.baseline, self.build_reward, self.kl = samples, baseline, reward, kl
        self.reference_model: Captioner | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        assert isinstance(pl_module, CaptioningModule)
        reward = self.build_reward(pl_module.data.references("train"))
        if isinstance(reward, nn.Module):
            reward.to(trainer.strategy.root_device)
        pl_module.start_stage("self_critical")
        if self.build_reward is not cider_reward:
            pl_module.reward_name = getattr(self.build_reward, "__qualname__", "own")
        if self.kl:
            self.reference_model = (
                deepcopy(pl_module.captioner).requires_grad_(False).to(trainer.strategy.root_device)
            )
        pl_module.self_critical = SelfCritical(
            reward, self.samples, self.baseline, reference_model=self.reference_model, kl=self.kl
        )

    def state_dict(self) -> dict[str, Any]:
        """A resumed stage keeps the reference model that it began with."""
        return self.reference_model.state_dict() if self.reference_model else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.reference_model:
            self.reference_model.load_state_dict(state_dict)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, CaptioningModule)
        pl_module.self_critical = None
