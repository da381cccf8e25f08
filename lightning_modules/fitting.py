"""Going from one stage to the next: freezing, the optimiser, and what is kept and taken up again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.catalogue import captioning_stages
from lightning_modules.optimiser import build_optimiser, clip_gradients
from lightning_modules.options import DataShape, Optimisation, TeacherForcing
from lightning_modules.stages import StagedModule, is_within
from lightning_modules.stored_weights import without_untrained

log = logging.getLogger(__name__)

TRAINED = "trained_parameters"  # In a checkpoint, the names of those that its optimiser has.


class FittedModule(StagedModule):
    """Trains one stage in each `Trainer.fit`."""

    def __init__(self, shape: DataShape) -> None:
        super().__init__(shape)
        self.optimisation, self.forcing = Optimisation(), TeacherForcing()
        self.inherited: set[str] = set()  # the stages whose weights came from a trained model
        self.stores_untrained = True  # A run need not, as its seed gives the same first weights again.
        self._has_started = False
        self._learning_heads: list[nn.Parameter] = []

    @property
    def continues_a_captioner(self) -> bool:
        first = self.stage == captioning_stages(self.stages)[0]
        return self.is_captioning and (not first or self.stage in self.inherited)

    def start_stage(
        self, stage: str, optimisation: Optimisation | None = None, forcing: TeacherForcing | None = None
    ) -> None:
        """Freezes all that a stage does not train. Call it before each `Trainer.fit`.

        Args:
            stage: One of `stages`.
            optimisation: The optimiser and its learning rate. By default the last stage's are kept.
            forcing: Label smoothing and scheduled sampling. By default there is none.
        """
        self.check_stage(stage)
        self.stage, self._has_started = stage, True
        self.optimisation, self.forcing = optimisation or self.optimisation, forcing or TeacherForcing()
        self._begin(stage)

    def _begin(self, stage: str) -> None:
        self._train_only(set(self.parameters_in(stage)))
        self._learning_heads = [self.get_parameter(name) for name in self._heads_in(stage)]

    def _train_only(self, parameters: set[nn.Parameter]) -> None:
        self._freezer.train_only(self, parameters)
        self.eval().zero_grad()
        # With dropout, captions would be sampled from one distribution and another would get the gradient.
        if self.stage == "self_critical":
            return
        parts = self._changed_in(self.stage)
        for name, module in self.named_modules(remove_duplicate=False):
            module.training |= is_within(name, *parts)
        for module in self.modules():
            if (own := set(module.parameters())) and not own & parameters:
                module.eval()

    def load_stage(self, stage: str, weights: Mapping[str, Tensor]) -> None:
        """Takes what a stage trained, and the feature statistics that it was trained with."""
        parts = "scaler", *self._changed_in(stage)
        weights = self.completed(weights)
        self.load_state_dict({key: weights[key] for key in weights if is_within(key, *parts)}, strict=False)

    def weights_from(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Gives the `weights` of the model that `init=` names, under the names that they have in this one."""
        return weights

    def stored_weights(self, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """In a run, it also leaves out the networks that only later stages train."""
        weights = self.state_dict() if weights is None else weights
        if not self.stores_untrained:
            done = self.stages[: self.stages.index(self.stage) + 1]
            begun, every = (
                {part.partition(".")[0] for stage in stages for part in self._changed_in(stage)}
                for stages in (done, self.stages)
            )
            needed = {"captioner"} if self.stage in captioning_stages(self.stages) else set()
            weights = without_untrained(weights, sorted(every - begun - needed))
        return super().stored_weights(weights)

    @property
    def learning_rate(self) -> float:
        """The current stage's, under the name that `Tuner.lr_find` reads and sets."""
        return self.optimisation.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimisation = replace(self.optimisation, learning_rate=rate)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        trained = [
            each.requires_grad for name, each in self.named_parameters() if name not in self._freezer.frozen
        ]
        # With nothing frozen, the captioner would be guided by an untrained teacher or attribute model.
        skips_a_stage = all(trained) and not self._has_started and self.stages[0] != "cross_entropy"
        if skips_a_stage or not any(each.requires_grad for each in self.parameters()):
            raise RuntimeError(f"Call start_stage before each fit, for {', '.join(self.stages)} in turn.")
        if self._has_started and self.trainer.is_global_zero and (complaint := self.undecided_parts()):
            log.warning("%s. Until then, it is not trained.", complaint)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        scaled = self.trainer.precision == "16-mixed"
        return build_optimiser(trained, self.optimisation, scaled, self.parameters_in(self.stage))

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        # Lightning's mixed-precision plugin would refuse to clip for a fused optimiser.
        if gradient_clip_val:
            clip_gradients(optimizer, gradient_clip_val, by_value=gradient_clip_algorithm == "value")

    def _reaching_every_head(self, loss: Tensor) -> Tensor:
        """DDP waits for every gradient, so a head that this step has not used gets zeros."""
        return sum((0 * each.sum() for each in self._learning_heads), loss)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """Takes those zeros away again, or weight decay and momentum would move the head."""
        if heads := [(each, each.grad) for each in self._learning_heads if each.grad is not None]:
            used = torch.stack([gradient.any() for _, gradient in heads]).tolist()
            for (parameter, gradient), was_used in zip(heads, used, strict=True):
                parameter.grad = gradient if was_used else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" in checkpoint:
            checkpoint[TRAINED] = [name for name, each in self.named_parameters() if each.requires_grad]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Before format 4 a stage trained one whole submodule and no head. Such a stage ends as it began."""
        super().on_load_checkpoint(checkpoint)
        resuming = self._trainer and self.trainer.state.fn == "fit" and self._has_started
        if not (resuming and checkpoint.get("optimizer_states")):
            return
        parts = self.parts_in(self.stage)
        whole = {name: each for name, each in self.named_parameters() if is_within(name, *parts)}
        count = sum(len(group["params"]) for group in checkpoint["optimizer_states"][0]["param_groups"])
        now = [name for name, each in self.named_parameters() if each.requires_grad]
        if count == len(whole) and checkpoint.get(TRAINED, list(whole)) == list(whole) != now:
            self._train_only(set(whole.values()))
            self._learning_heads = []
