"""Every setting of an experiment. Each field's docstring becomes its row in docs/reference/config.md."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from datamodules.checks import Checked, Count, CountOrZero, NonNegative, check
from datamodules.limits import MAX_CAPTION_TOKENS, MAX_CAPTIONS_PER_IMAGE, MAX_WORKERS
from lightning_modules.catalogue import GUIDES, BuiltInSections
from lightning_modules.decoding.search import Search
from lightning_modules.options import Augment, EncoderBlocks, Named, StageOptions, TeacherForcing, importable

Size = Literal["paper", "small", "tiny"]
Share = Annotated[float, Field(gt=0, le=1)]
BATCHES = "1 or more batches, or a fraction up to 1.0"
Batches = Annotated[Count | Share | None, BATCHES]

SIZES = get_args(Size)
REWARDS = {
    "cider": "callbacks.self_critical_cider:cider_reward",
    "bleu": "callbacks.self_critical_cider:bleu_reward",
}
RewardName = Annotated[str, importable(*REWARDS)]
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


@dataclass
class CrossEntropyConfig(StageOptions, TeacherForcing):
    pass


@dataclass
class EndToEndConfig(StageOptions, TeacherForcing):
    epochs: CountOrZero = 2
    """The number of epochs of the stage that follows `cross_entropy`, with the same loss, in a run that has
    an `encoder`. At 0 the stage is switched off."""
    learning_rate: NonNegative = 5e-5
    """The captioner's peak learning rate, which is low because it has already been trained."""
    schedule: Literal["constant", "cosine", "step", "plateau"] = "cosine"
    """The schedule of both learning rates."""
    warmup_epochs: NonNegative = 0.2
    """The number of epochs over which both learning rates rise to their peaks."""
    encoder_blocks: EncoderBlocks = 2
    """The number of the encoder's last blocks that the stage trains, or `all`."""
    augment: list[Augment] = field(default_factory=lambda: ["crop", "jitter"])
    """The random changes to training images. `flip` is left out, because captions say "left" and "right"."""


@dataclass
class SelfCriticalConfig(StageOptions):
    epochs: CountOrZero = 0
    """The number of epochs of self-critical training. At 0 the stage is switched off."""
    learning_rate: NonNegative = 5e-5
    """The peak learning rate, which is lower by default than in the other stages."""
    samples: Annotated[int, Field(ge=1, le=MAX_CAPTIONS_PER_IMAGE)] = 5
    """The number of captions that are sampled for each image. HSG needs two or more."""
    baseline: Literal["greedy", "mean"] = "greedy"
    """The baseline that is subtracted from each sample's reward. It is the reward of the `greedy` caption, or
    the `mean` reward of the image's other samples."""
    reward: str | dict[str, float] = "cider"
    """The reward is `cider`, `bleu` (BLEU-4),
    [`module:function`](extending.md#your-own-reward), or a weighted sum such as `{cider: 1,
    bleu: 0.5}`."""
    kl: NonNegative = 0.0
    """The weight of a KL penalty, which keeps the captioner close to what it was when the stage began."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline == "mean" and self.samples < 2:
            raise ValueError(f"samples must be at least 2 for the mean baseline, not {self.samples}")
        if self.kl and self.encoder_blocks:
            raise ValueError("kl needs encoder_blocks=0, or its reference would change with the encoder")
        for name in self.reward_weights:
            check("reward", name, RewardName)
        if not any(self.reward_weights.values()) or not all(map(math.isfinite, self.reward_weights.values())):
            raise ValueError(f"reward needs finite weights that are not all 0, but is {self.reward}")

    @property
    def reward_weights(self) -> dict[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else self.reward


@dataclass
class CaptionsConfig(Checked):
    min_count: Count = 5
    """A word that occurs less often than this in training becomes `<unk>`. An `hf:` tokenizer keeps every
    piece that training uses."""
    max_length: Annotated[int, Field(ge=2, le=MAX_CAPTION_TOKENS)] = 20
    """The most tokens in a caption, counting the end token. A longer caption is cut and has no end token. A
    preset's length is refused if it would cut more than a quarter of the training captions. With an `hf:`
    tokenizer, a preset's length is raised by half."""
    tokenizer: Annotated[str, Field(pattern="^(words|letters|hf:.+)$"), "words, letters or hf:NAME"] = "words"
    """How captions [become tokens](datasets.md#captions). `words` are the scorer's tokens, and `letters` are
    lower-case words with no digits. `hf:NAME` is the tokenizer of a Hugging Face model or a folder, such as
    `hf:openai-community/gpt2`, which keeps case and punctuation."""
    all_pieces: bool = False
    """`true` puts every piece of an `hf:` tokenizer in the vocabulary, so that a language model can write
    words that no training caption has. Each step then costs more."""


@dataclass
class LoaderConfig(Checked):
    workers: Annotated[int, Field(ge=0, le=MAX_WORKERS)] | None = None
    """The number of processes that load data for each device. By default it is 4 on a GPU and 0 on a CPU."""
    evaluation_batch_size: Count = 64
    """The number of images that each device validates at once."""
    local_folder: str | None = None
    """A folder to which each node first copies the dataset. `'$TMPDIR'` helps on a slow filesystem."""


@dataclass
class CheckpointConfig(Checked):
    minutes: NonNegative = 10.0
    """The number of minutes between two checkpoints within an epoch."""


@dataclass
class TrainerConfig(Checked):
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    """The kind of device is `cpu` or `cuda`. `auto` takes a GPU if there is one."""
    devices: Annotated[int, Field(ge=1, le=MAX_WORKERS)] | None = None
    """The number of devices on each node. By default it is one, or the allocation's
    [under SLURM](../how-to/cluster.md). More than one start DDP, with the same recipe and validation."""
    num_nodes: Count | None = None
    """The number of nodes. By default it is one, or the allocation's under SLURM."""
    strategy: Annotated[Named, importable(*STRATEGIES)] = "auto"
    """The strategy is `auto`, `ddp`, `ddp_find_unused_parameters_true` or `module:Class`."""
    precision: Literal["auto", "32", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    """The precision is `32-true`, `bf16-mixed` or `16-mixed`, and losses always stay in fp32. `auto` is
    bf16 on a GPU that has it, and otherwise 32."""
    max_epochs: Count | None = None
    """If it is set, it replaces the epochs of every stage that is switched on."""
    max_steps: Annotated[Count | Literal[-1], "at least 1, or -1 for no limit"] = -1
    """Each stage ends after this many optimiser steps. At -1 there is no limit."""
    accumulate_grad_batches: Count = 1
    """The number of batches whose gradients make one optimiser step."""
    gradient_clip_val: NonNegative | None = None
    """If it is set, gradients are clipped to this size."""
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    """Gradients are clipped by their `norm`, or each by its `value`."""
    limit_train_batches: Batches = None
    """An epoch trains on only this many batches, counted over all devices, or on this fraction of them."""
    limit_val_batches: Batches = None
    """A validation reads only this many batches, counted over all devices, or this fraction of them."""
    overfit_batches: Annotated[CountOrZero | Annotated[float, Field(ge=0, le=1)], BATCHES] = 0
    """Above 0, every epoch trains on the same few batches: this many, or this fraction of them. Validation
    is cut short in the same way."""
    val_check_interval: Batches = None
    """Validation runs after this many training batches, or after this fraction of an epoch. A stage also
    validates at its end, so that it has a best checkpoint."""
    check_val_every_n_epoch: Count | None = 1
    """Validation runs once in this many epochs. With `null`, `trainer.val_check_interval` counts batches
    across epochs."""
    fast_dev_run: Annotated[CountOrZero | bool, "true, false or a number of batches"] = False
    """`true` runs one batch of every stage, saves nothing and needs no `out`. A number runs that many."""
    logger: Annotated[Named, importable("tensorboard", "")] | None = None
    """A further logger, beside W&B and `metrics.csv`, is `tensorboard` (`pip install tensorboard`) or
    `module:Class`."""
    callbacks: list[Annotated[Named, importable()]] = field(default_factory=list)
    """A list of callbacks, each as `module:Class`. Their `state_dict` is saved, so the list cannot change on
    resume. Every stage gets them, so a name that one monitors must be logged in every stage, unless it has
    `strict: false`."""
    log_every_n_steps: Count = 50
    """Each row of training metrics is the mean of this many steps."""
    deterministic: bool = False
    """`true` uses only deterministic algorithms, so that a run on a GPU can be repeated exactly."""
    detect_anomaly: bool = False
    """`true` makes autograd name the operation that produced a NaN, and slows training."""
    profiler: Literal["simple", "advanced", "pytorch", ""] | None = None
    """Lightning's `simple`, `advanced` or `pytorch` profiler reports where the time goes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.check_val_every_n_epoch is None and not isinstance(self.val_check_interval, int):
            raise ValueError(
                "check_val_every_n_epoch=null needs a whole number as trainer.val_check_interval"
            )


@dataclass
class WandbConfig(Checked):
    mode: Literal["auto", "offline", "disabled"] = "auto"
    """The mode is `offline`, `disabled` or `auto`, which follows `WANDB_MODE` and is otherwise
    [online when it can be](../how-to/wandb.md)."""
    project: str | None = None
    """The project is by default `WANDB_PROJECT`, or else `guidecap`."""
    entity: str | None = None
    """The user or team is by default `WANDB_ENTITY`, or else your account."""
    name: str | None = None
    """The run's name is by default `WANDB_NAME`, or else the name of its folder."""
    group: str | None = None
    """The group that the run belongs to. In a study it is the study's name."""
    tags: list[str] = field(default_factory=list)
    """These tags, separated by commas, are added to those for the method and the size."""
    samples: CountOrZero = 8
    """The number of images in the table of captions, which holds at most one validation batch."""
    checkpoints: bool = False
    """`true` uploads each stage's `best.ckpt` as the artifact `RUN_ID-STAGE`."""


@dataclass
class Config(BuiltInSections, Checked):
    """A user's method gets a subclass, which also has the sections and stages that it declares."""

    method: str = ""
    """The class of model to train. It is a built-in method's name, or `module:Class` for [your
    own](../how-to/adding-a-method.md), whose arguments go under `options`."""
    size: Size = "paper"
    """The [size](presets.md#sizes) of the preset: `paper`, `small` or `tiny`. It sets the
    model's widths and the length of training."""
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)] = 0
    """The seed sets the initial weights, the order of the data, dropout and sampling."""
    data: str = ""
    """The dataset folder, as `guidecap prepare` wrote it."""
    out: str = ""
    """The run folder. Its name may hold any key, as in `runs/{method}-{seed}`. It may also hold `{id}`, which
    is a [sweep](../how-to/wandb.md#sweeps)'s id for the trial, or else a digest of the settings."""
    init: str | None = None
    """A run, checkpoint or export whose weights this run [starts
    from](../how-to/fine-tune.md)."""
    trust_code: bool = False
    """`true` lets an export that is given as `init` or `hsg.teacher` import the class that it names."""
    until: str | None = None
    """The run stops after this stage. The same command without `until` goes on from there."""
    compile: bool = False
    """`true` compiles the element-wise operations of each decoding step with `torch.compile`."""
    cuda_graphs: bool = False
    """`true` records the training step as a [CUDA graph](../speed.md#on-a-gpu) and replays it, which saves
    kernel launches."""
    guides: list[Annotated[Named, importable(*GUIDES)]] = field(default_factory=list)
    """The [guides](../methods/guides.md) that score every word for an image. Each is `words`, `neighbours`,
    `retrieved`, `attributes` or `module:Class`, with any arguments under it."""
    encoder: str | None = None
    """The backbone of the dataset's features, by its name or as `auto`. It becomes
    [part of the model](../how-to/train-from-pixels.md), and the run gains the `end_to_end` stage."""
    gradient_checkpointing: bool = False
    """`true` saves memory by computing the activations of the encoder's blocks again in the backward pass."""
    datamodule: Annotated[str, importable()] | None = None
    """Your own subclass of `KarpathyDataModule`, as `module:Class`. It serves training, evaluation, diagnosis
    and reports."""
    captions: CaptionsConfig = field(default_factory=CaptionsConfig)
    options: dict[str, Any] = field(default_factory=dict)
    cross_entropy: CrossEntropyConfig = field(default_factory=CrossEntropyConfig)
    end_to_end: EndToEndConfig = field(default_factory=EndToEndConfig)
    self_critical: SelfCriticalConfig = field(default_factory=SelfCriticalConfig)
    search: Search = field(default_factory=Search)
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the keys that no preset supplied

    def stage(self, name: str) -> StageOptions:
        return getattr(self, name)

    def epochs(self, stage: str) -> int:
        """`trainer.max_epochs` sets the length of every stage that is switched on."""
        own = self.stage(stage).epochs
        return own and (self.trainer.max_epochs or own)
