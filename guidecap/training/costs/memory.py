"""The memory that one training process needs.

A model's share comes from the model. The constants were measured with torch 2.14 on Linux, except those
for a GPU, which are the usual figures and are unchecked.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from datamodules.karpathy import KarpathyDataModule
from guidecap.config.schema import Config, SelfCriticalConfig
from guidecap.training.costs.hollow import HollowStep
from guidecap.training.costs.sizes import StageSizes
from guidecap.training.plan import WORKERS_FOR_A_GPU
from lightning_modules.base import IMAGES_FOR_STATISTICS, CaptioningModule
from lightning_modules.options import TeacherForcing
from lightning_modules.self_critical import SelfCritical

log = logging.getLogger(__name__)

PROCESS = 900_000_000  # Python, torch and Lightning
LEAST_PROCESS = 250_000_000  # Much of the above is libraries, which the system can share or drop.
WORD, WORD_IN_REWARD = 100, 180  # for each word of the training captions
CUDA_ON_HOST, CUDA_ON_GPU = 1_500_000_000, 600_000_000
WORKER, BATCHES_IN_A_WORKER = 250_000_000, 4  # Two wait in shared memory, and each has a pinned copy.
SAMPLE = 3  # images


@dataclass(frozen=True)
class MemoryNeeds:
    on_cpu: int = 0  # the host's, when it trains on a CPU
    beside_gpu: int = 0  # the host's, when it trains on a GPU
    gpu: int = 0
    certain_on_cpu: int = 0
    certain_beside_gpu: int = 0

    @staticmethod
    def most(several: Iterable["MemoryNeeds"]) -> "MemoryNeeds":
        return MemoryNeeds(*map(max, zip(*(vars(each).values() for each in several), strict=True)))


@dataclass(frozen=True)
class Activations:
    """Bytes for each image of a batch."""

    training: float = 0
    validation: float = 0
    pixels: float = 0


def activations(
    module: CaptioningModule, data: KarpathyDataModule, config: Config, stage: str
) -> Activations:
    """From one hollow step on a few images. The module is of no use afterwards."""
    options = config.stage(stage)
    module.start_stage(stage, options, options if isinstance(options, TeacherForcing) else None)
    data.serve_pixels(module.trains_from_pixels)
    batch = data.sample_batches("train", SAMPLE)[0]
    batch, images = batch._replace(positions=torch.arange(len(batch.positions))), len(batch.positions)
    if isinstance(options, SelfCriticalConfig):
        reference = module.captioner if options.kl else None
        module.self_critical = SelfCritical(
            lambda _, lengths, __: lengths, options.samples, options.baseline, reference_model=reference
        )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            with HollowStep(module.parameters()) as training:
                module.losses(batch)["loss"].backward()
            with HollowStep(module.parameters()) as validation, torch.no_grad():
                module.validation_loss(batch._replace(images=module.preprocess(batch.images)))
    except Exception as error:  # A user's method may need its Trainer, or weights that are not zero.
        log.warning(
            "The memory estimate for the %s stage leaves out activations, which could not be traced: %s",
            stage,
            error,
        )
        return Activations()
    pixels = 0 if batch.images.pixels is None else batch.images.pixels[0].nbytes
    return Activations(training.peak / images, validation.peak / images, pixels)


def stage_memory(
    data: KarpathyDataModule, config: Config, stage: str, sizes: StageSizes, each: Activations, ranks: int
) -> MemoryNeeds:
    options, manifest, references = config.stage(stage), data.dataset.manifest, data.references("train")
    images = len(references.captions_per_image)
    batch = min(options.batch_size, images) / ranks
    evaluated = min(data.evaluation_batch_size, len(data.indices("val")))
    step = max(each.training * batch, each.validation * evaluated)
    reward = WORD_IN_REWARD * len(references.words) * isinstance(options, SelfCriticalConfig)
    process = PROCESS + WORD * len(references.words) + reward
    features = 2 * manifest.max_regions * manifest.region_width
    # The features as they are stored, read, stacked and masked in half precision, and once in full.
    statistics = 6 * features * min(images, IMAGES_FOR_STATISTICS) * config.model.standardise
    tensors = sizes.weights + sizes.trained + sizes.state
    # A checkpoint is put together in memory. The process keeps what a step has freed, in smaller pieces.
    on_cpu = process + max(sizes.weights + statistics, tensors + step + sizes.last)
    workers = WORKERS_FOR_A_GPU if config.loader.workers is None else config.loader.workers
    loaders = workers * (WORKER + BATCHES_IN_A_WORKER * (features + each.pixels) * (batch + evaluated))
    beside_gpu = process + CUDA_ON_HOST + loaders + max(sizes.weights + statistics, tensors + sizes.last)
    # A GPU pads captions to the longest, which about doubles them. Mixed precision halves them again, and
    # copies the weights.
    in_full = config.trainer.precision.startswith("32")
    gpu = CUDA_ON_GPU + tensors + (2 * step if in_full else step + sizes.weights / 2)
    certain = LEAST_PROCESS + tensors, LEAST_PROCESS + sizes.weights
    return MemoryNeeds(*map(round, (on_cpu, beside_gpu, gpu, *certain)))
