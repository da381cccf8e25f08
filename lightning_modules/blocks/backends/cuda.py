"""The backend that launches the fewest kernels: every row runs to the longest caption's end."""

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Rows
from lightning_modules.blocks.backends.plain import Backend, LstmParts, Outputs, Step, joined
from lightning_modules.blocks.caption_decoder import State


class CudaBackend(Backend):
    has_graphs = True

    def rows(self, images: int, per_image: int, device: torch.device) -> Rows:
        return Rows.every(images, per_image, device)

    def chunk_sizes(self, captions: Captions) -> list[int]:
        return [len(captions.targets)]

    def scan(self, step: Step, captions: Captions, inputs: Tensor, first_state: State) -> Outputs:
        images, per_image = captions.lengths.shape
        rows, state, steps = self.rows(images, per_image, inputs.device), _repeat(first_state, per_image), []
        for current in captions.by_time(inputs).unbind():
            state, attention = step(rows, current, state)
            steps.append((state[::2], attention))
        return joined(steps, lambda parts: captions.by_token(torch.stack(parts)))

    def lstm_cell(self, lstm: LstmParts, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return lstm.kernels.cell(gates, cell)

    def lstm_sequence(
        self,
        lstm: LstmParts,
        captions: Captions,
        inputs: Tensor,
        to_gates: nn.Linear,
        first_state: State,
        image_gates: Tensor | None,
    ) -> Tensor:
        biases = to_gates.bias[None] if image_gates is None else to_gates.bias + image_gates
        weights = to_gates.weight, lstm.from_step.weight
        state = _repeat(first_state, captions.lengths.size(1))
        hidden = lstm.kernels.sequence(captions.by_time(inputs), weights, biases, state, lstm.watch)
        return captions.by_token(hidden)

    def widened(self, hidden: Tensor, dtype: torch.dtype) -> Tensor:
        return hidden.to(dtype)  # The fused cell follows mixed precision.


def _repeat(state: State, count: int) -> State:
    return tuple(part.repeat_interleave(count, dim=0) for part in state)
