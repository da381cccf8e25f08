"""The work that is timed: ours, and the baseline's once it has given the same result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn

from benchmarks import baseline, generated
from benchmarks.baseline_models import Plain, PlainFc, PlainUpDown
from benchmarks.baseline_transformer import PlainTransformer
from benchmarks.guides import GeneratedTrainingSet, generated_knowledge
from callbacks.self_critical_cider import cider_reward
from datamodules.batch import Batch
from guidecap.config.methods import build_module
from guidecap.config.recipes import resolve
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.backends.cuda import CudaBackend
from lightning_modules.blocks.captioner import Reading
from lightning_modules.blocks.decoders import FcDecoder, UpDownDecoder
from lightning_modules.blocks.transformer import TransformerDecoder
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Decoded
from lightning_modules.optimiser import build_optimiser, clip_gradients
from lightning_modules.options import DataShape
from lightning_modules.replayed import ReplayedStep
from lightning_modules.self_critical import Reward, SelfCritical

Work = Callable[[], Any]

CLIP, BEAM, REWARD_IMAGES, STORED_IMAGES = 5.0, 5, 64, 1000
# Small enough that timed steps leave the model as it is, and so the work the same.
LEARNING_RATE = 1e-8


@dataclass(frozen=True)
class _HeldSelfCritical(SelfCritical):
    lengths: Tensor = field(kw_only=True)

    def sample(self, reading: Reading, max_length: int) -> Decoded:
        return super().sample(generated.HeldToLengths(reading, self.lengths), max_length)  # type: ignore[arg-type]


@dataclass
class Workloads:
    """Each public method gives its work by name. A training step includes clipping and the optimiser."""

    device: torch.device
    images: int = 10
    settings: Sequence[str] = ()
    shape: DataShape = generated.COCO
    corpus_images: int = generated.TRAINING_IMAGES
    bf16: bool = False  # on a CPU too
    regions: int = generated.REGIONS

    def __post_init__(self) -> None:
        self.batch = generated.batch(self.images, self.device, self.shape, self.regions)
        self.lengths = self.batch.captions.lengths

    def cross_entropy(self, preset: str) -> dict[str, Work]:
        module = self.module(preset, "cross_entropy")
        plain, tokens = plain_copy(module), self.batch.captions.unpack(self.batch.captions.targets)

        def loss() -> Tensor:
            return baseline.cross_entropy(plain, self.batch.images, tokens, self.lengths)

        module.eval(), plain.eval()
        with torch.no_grad():
            agree(module.losses(self.batch)["loss"], loss())
        module.train(), plain.train()
        return {"ours": self.step(module), "baseline": self.plain_step(plain, loss)}

    def self_critical(self, preset: str) -> dict[str, Work]:
        module, batch = self.module(preset, "self_critical"), self.batch
        plain = plain_copy(module).eval()

        def loss_and_tokens() -> tuple[Tensor, Tensor]:
            return baseline.self_critical(
                plain, batch.images, batch.positions, self.lengths, self._plain_reward
            )

        with torch.no_grad():
            loss, tokens = loss_and_tokens()
            lengths = torch.cat([self.lengths, self.lengths[:, :1]], dim=1)
            decoded = Decoded(tokens, lengths, torch.zeros_like(lengths))
            rollout = SelfCritical(self._reward).roll_out(module(batch.images), decoded, batch.positions)
            agree(rollout.policy_loss() / self.lengths.numel(), loss)
        return {"ours": self.step(module), "baseline": self.plain_step(plain, lambda: loss_and_tokens()[0])}

    def beam(self, preset: str) -> dict[str, Work]:
        module, images, limit = (
            self.module(preset, "cross_entropy").eval(),
            self.batch.images,
            self.shape.max_length,
        )
        plain, lengths = plain_copy(module).eval(), self.lengths[:, :1]

        @torch.no_grad()
        def ours() -> Tensor:
            return Search(beam=BEAM)(generated.HeldToLengths(module(images), lengths), limit).tokens[:, 0]

        def theirs() -> Tensor:
            return baseline.beam_search(plain, images, lengths[:, 0], BEAM, limit)

        agree(ours(), theirs())
        return {"ours": self.autocast(ours), "baseline": self.autocast(theirs)}

    def reward(self) -> dict[str, Work]:
        """The candidates are the references with a third of their words swapped, so that n-grams match."""
        tokens, lengths = generated.padded_captions(REWARD_IMAGES, self.shape)
        swapped = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(0)) < 1 / 3
        parts = (tokens.where(~swapped, tokens.roll(1, dims=0)), lengths, torch.arange(REWARD_IMAGES))
        arguments = [part.to(self.device) for part in parts]
        agree(self._reward(*arguments), self._plain_reward(*arguments))
        return {"ours": lambda: self._reward(*arguments), "baseline": lambda: self._plain_reward(*arguments)}

    def beside_control(self, preset: str, control: str, stage: str) -> dict[str, Work]:
        return {
            "ours": self.step(self.module(preset, stage)),
            "control": self.step(self.module(control, stage)),
        }

    def module(self, preset: str, stage: str, held: bool = True) -> CaptioningModule:
        config = resolve(preset, [*self.settings, f"{stage}.learning_rate={LEARNING_RATE}"])
        module = build_module(config, self.shape)
        if (
            module.guides
        ):  # A step only looks up what was found beforehand, so the store's size hardly counts.
            with generated_knowledge():
                module.guides.fit(GeneratedTrainingSet(STORED_IMAGES, self.shape))
        module.to(self.device).start_stage(stage, config.stage(stage))
        if stage == "self_critical":
            module.self_critical = (
                _HeldSelfCritical(self._reward, lengths=self.lengths) if held else SelfCritical(self._reward)
            )
        if config.compile:
            module.compile_steps()
        return module

    def step(self, module: CaptioningModule, batch: Batch | None = None, graphed: bool = False) -> Work:
        batch = move_data_to_device(batch or self.batch, self.device)
        trained = [weight for weight in module.parameters() if weight.requires_grad]
        optimiser = build_optimiser(trained, module.optimisation)
        losses: Callable[[Batch], dict[str, Tensor]] = module.losses
        if graphed or resolve("fc", self.settings).cuda_graphs:
            losses = ReplayedStep(module, batch.images.mask.size(1), [generated.CAPTIONS_PER_IMAGE])
        return self._step(optimiser, lambda: losses(batch)["loss"])

    def plain_step(self, plain: nn.Module, loss: Work) -> Work:
        foreach = isinstance(backend_for(self.lengths), CudaBackend)  # torch's default
        return self._step(torch.optim.Adam(plain.parameters(), LEARNING_RATE, foreach=foreach), loss)

    def _step(self, optimiser: torch.optim.Optimizer, loss: Work) -> Work:
        def step() -> None:
            self.autocast(loss)().backward()
            clip_gradients(optimiser, CLIP)
            optimiser.step()
            optimiser.zero_grad()

        return step

    def autocast(self, work: Work) -> Work:
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.bf16 or self.device.type == "cuda"
        )(work)

    @cached_property
    def _reward(self) -> Reward:
        return cider_reward(generated.references(self.corpus_images, self.shape)).to(self.device)

    @cached_property
    def _plain_reward(self) -> Reward:
        return baseline.CachedCider(generated.references(self.corpus_images, self.shape))


def plain_copy(module: CaptioningModule) -> Plain:
    decoder = module.captioner.decoder
    if isinstance(decoder, TransformerDecoder):
        return PlainTransformer(decoder)
    assert isinstance(decoder, FcDecoder | UpDownDecoder)
    return PlainFc(decoder) if isinstance(decoder, FcDecoder) else PlainUpDown(decoder)


def agree(ours: Tensor, theirs: Tensor) -> None:
    torch.testing.assert_close(
        ours, theirs, rtol=1e-4, atol=1e-5, msg=lambda how: f"The baseline differs. {how}"
    )
