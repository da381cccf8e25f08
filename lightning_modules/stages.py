"""A stage: what it trains and at which rate, what it minimises, and how it is judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Batch
from lightning_modules.blocks.captioner import Reading
from lightning_modules.catalogue import basis_of, captioning_stages
from lightning_modules.checkpointing import SelfContainedModule


class Term(NamedTuple):
    """A `value` that is logged, and its `weight` in the loss. With `weight=None` it is only logged."""

    value: Tensor
    weight: float | None = 1.0


Terms = dict[str, Term]
Parts = str | Sequence[str] | Mapping[str, float]


@dataclass(frozen=True)
class Stage:
    """What a method's `NAME_stage()` returns.

    Args:
        loss: Gives the terms to minimise on a batch.
        trains: The name of a submodule or a parameter, several names, or a dictionary from names to
            multiples of the stage's learning rate. The innermost name counts, and 0 leaves that part alone.
        validation: Gives the loss on a held-out batch, and a `Reading` to write captions from or None.
            By default, a stage from `cross_entropy` on that trains any of the captioner is judged by its
            captions, and any other by its own `loss`.
        monitor: The logged value that picks the best checkpoint, and "min" or "max". By default it is
            `val/cider` for a stage that is judged by its captions, and otherwise `val/loss`.
    """

    loss: Callable[[Batch], Terms]
    trains: Parts = "captioner"
    validation: Callable[[Batch], tuple[Tensor, Reading | None]] | None = None
    monitor: tuple[str, str] | None = None


def weighted_sum(terms: Terms) -> Tensor:
    return torch.stack([term.weight * term.value for term in terms.values() if term.weight is not None]).sum()


def is_within(name: str, *parts: str) -> bool:
    return f"{name}.".startswith(tuple(f"{part}." for part in parts))


class StagedModule(SelfContainedModule):
    """Works out from a method's declarations what each of its stages trains.

    A head, which is a new layer that no stage names, learns in every stage whose loss reaches it.
    """

    stages: ClassVar[tuple[str, ...]] = ("cross_entropy", "self_critical")
    # Stages that stand apart from the captioner, with the only options that shape each. Other methods may
    # borrow them.
    standalone_stages: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    training_only: ClassVar[tuple[str, ...]] = ()  # submodules that an export leaves out

    @classmethod
    def declares(cls, stage: str) -> bool:
        """Whether it has a `NAME_stage`. A stage that has none needs a `NAME_terms`."""
        is_ours = stage in ("start", "load", "check")  # as in start_stage
        return hasattr(cls, f"{basis_of(stage)}_stage") and not is_ours

    def stage_named(self, stage: str) -> Stage:
        if self.declares(stage):
            return getattr(self, f"{basis_of(stage)}_stage")()
        return Stage(getattr(self, f"{basis_of(stage)}_terms"))

    def trained_in(self, stage: str) -> Parts:
        """What a stage trains. Override it to change that for several stages at once.

        Args:
            stage: One of `stages`.

        Returns:
            Names, with or without their rates, as `Stage.trains` takes them.
        """
        return self.stage_named(stage).trains

    def rates_in(self, stage: str) -> dict[str, float]:
        """Each part that the stage names, with its multiple of the learning rate."""
        parts = self.trained_in(basis_of(stage))
        if isinstance(parts, Mapping):
            return dict(parts)
        return dict.fromkeys([parts] if isinstance(parts, str) else parts, 1.0)

    def parts_in(self, stage: str) -> list[str]:
        return [part for part, rate in self.rates_in(stage).items() if rate]

    def parameters_in(self, stage: str) -> dict[nn.Parameter, float]:
        """Those that the stage may change, each with its multiple of the learning rate."""
        frozen = self._freezer.notice(self)
        named = dict(self.named_parameters(remove_duplicate=False))
        rates = dict.fromkeys((named[name] for name in self._heads_in(stage)), 1.0)
        for part, rate in sorted(self.rates_in(stage).items(), key=lambda item: item[0].count(".")):
            rates |= {each: rate for name, each in named.items() if is_within(name, part)}
        held = {named[name] for name in frozen & named.keys()}
        return {each: rate for each, rate in rates.items() if rate and each not in held}

    @property
    def is_captioning(self) -> bool:
        """Whether this stage trains the captioner that will describe new images."""
        parts = self.parts_in(self.stage)
        some = self.declares(self.stage) and any(is_within(part, "captioner") for part in parts)
        return self.stage in captioning_stages(self.stages) and (some or "captioner" in parts)

    @property
    def monitor(self) -> tuple[str, str]:
        """The logged value that picks this stage's best checkpoint, and whether its max or min is best."""
        usual = ("val/cider", "max") if self.is_captioning else ("val/loss", "min")
        return self.stage_named(self.stage).monitor or usual

    def check_stage(self, stage: str) -> None:
        """Raises ValueError for a stage that could not be trained as it is declared."""
        method, names = (
            type(self).__name__,
            [name for name, _ in self.named_parameters(remove_duplicate=False)],
        )
        if stage not in self.stages:
            raise ValueError(f"{method} has the stages {', '.join(self.stages)}, not {stage!r}")
        if not isinstance(self.stage_named(stage), Stage):
            raise ValueError(f"{method}.{stage}_stage must return a Stage")
        for part, rate in self.rates_in(stage).items():
            if not any(is_within(name, part) for name in names):
                raise ValueError(
                    f"{method}'s {stage} stage trains `{part}`, but it has no weights of that name"
                )
            if not rate >= 0:
                raise ValueError(
                    f"{method}'s {stage} stage must give `{part}` a rate of 0 or more, not {rate}"
                )
        if not self.parameters_in(stage):
            raise ValueError(
                f"{method}'s {stage} stage has nothing to train, because every part in its `trains` is frozen"
            )
        if (monitor := self.stage_named(stage).monitor) and tuple(monitor[1:]) not in (("min",), ("max",)):
            raise ValueError(f"The monitor of {method}'s {stage} stage must be a name and 'min' or 'max'")

    def undecided_parts(self) -> str | None:
        """A complaint about any parts that came trained, and that are neither frozen nor named by a stage."""
        names = (name for name in self._unclaimed() if name in self._freezer.came_trained)
        if not (parts := list(dict.fromkeys(name.partition(".")[0] for name in names))):
            return None
        return (
            f"{type(self).__name__}'s `{'`, `'.join(parts)}` is pretrained or in eval mode, and no stage "
            f"trains it. Freeze it with `requires_grad_(False)`, or name it in a stage's `trains`"
        )

    def _unclaimed(self) -> list[str]:
        frozen = self._freezer.notice(self)
        parts = {"guides", *(part for stage in self.stages for part in self.rates_in(stage))}
        named = dict(self.named_parameters(remove_duplicate=False))
        claimed = {each for name, each in named.items() if name in frozen or is_within(name, *parts)}
        return [name for name, each in named.items() if each not in claimed]

    def _heads_in(self, stage: str) -> list[str]:
        unclaimed = [] if stage in self.standalone_stages else self._unclaimed()
        return [name for name in unclaimed if name not in self._freezer.came_trained]

    def _changed_in(self, stage: str) -> list[str]:
        """The submodules that the stage names, and the heads. A parameter outside any stands for itself."""
        heads = dict.fromkeys(name.partition(".")[0] for name in self._heads_in(stage))
        named = {part for each in self.stages for part in self.rates_in(each)}
        # A submodule may hold a head beside what another stage trains.
        shared = [head for head in heads if any(is_within(part, head) for part in named)]
        inner = [name.rpartition(".")[0] for name in self._heads_in(stage) if is_within(name, *shared)]
        return [*self.parts_in(stage), *(head for head in heads if head not in shared), *inner]
