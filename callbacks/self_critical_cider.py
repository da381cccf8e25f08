"""The callback that turns any method to self-critical training."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from caption_metrics.bleu import SentenceBleu
from caption_metrics.cider import CiderD
from datamodules.karpathy import KarpathyDataModule
from datamodules.tokenizers import words
from datamodules.vocabulary import END, References, Vocabulary
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.pretrained import copy_sharing_frozen
from lightning_modules.decoded_words import decoded_words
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


class DecodedReward(nn.Module):
    """For a model that writes pieces: the reward that a model of `words` would get for the same text."""

    def __init__(self, build: Callable[[References], Reward], data: KarpathyDataModule) -> None:
        super().__init__()
        images = [data.dataset.images[index] for index in data.indices("train")]
        self.pieces, self.words = data.vocabulary, Vocabulary.from_images(images, "words", min_count=1)
        self.reward = build(self.words.encode_images(images))

    def forward(self, tokens: Tensor, lengths: Tensor, positions: Tensor) -> Tensor:
        said = decoded_words(tokens, self.pieces, words, self.words)
        return self.reward(said, (said != END).sum(dim=2) + (tokens == END).any(dim=2), positions)


class SelfCriticalCider(Callback):
    """Builds the reward from the training captions and hands it to the module.

    Args:
        samples: Captions to sample for each image.
        baseline: "greedy", or "mean" for the mean reward of the image's other samples.
        reward: A function from the training `References` to a `Reward`. Both are in whole words, even
            if the model writes pieces.
        kl: The weight of a divergence from the captioner as it was when the stage began.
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
        self._shared: set[str] = set()  # its frozen weights, which are the captioner's own

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        assert isinstance(pl_module, CaptioningModule)
        data, build = pl_module.data, self.build_reward
        reward = DecodedReward(build, data) if data.vocabulary.pieces else build(data.references("train"))
        if isinstance(reward, nn.Module):
            reward.to(trainer.strategy.root_device)
        pl_module.start_stage("self_critical")
        if self.build_reward is not cider_reward:
            pl_module.reward_name = getattr(self.build_reward, "__qualname__", "own")
        if self.kl:
            copy = copy_sharing_frozen(pl_module.captioner)
            weights = copy.named_parameters(remove_duplicate=False)
            self._shared = {name for name, each in weights if not each.requires_grad}
            self.reference_model = copy.requires_grad_(False).to(trainer.strategy.root_device)
        pl_module.self_critical = SelfCritical(
            reward, self.samples, self.baseline, reference_model=self.reference_model, kl=self.kl
        )

    def state_dict(self) -> dict[str, Any]:
        """A resumed stage keeps the reference model that it began with."""
        weights = self.reference_model.state_dict() if self.reference_model else {}
        return {name: each for name, each in weights.items() if name not in self._shared}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.reference_model:
            self.reference_model.load_state_dict(self.reference_model.state_dict() | state_dict)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, CaptioningModule)
        pl_module.self_critical = None
