"""`python -m benchmarks.rounding RUN`: what a GPU's bf16 does to a trained model's step, on a CPU.

Torch's fused LSTM kernel rounds the cell to bf16 at every word. That is set beside bf16 products with a cell
in fp32, and each is given as its error against a step that is all in fp32.
"""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import typer
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from benchmarks.emulated_gpu import AsCudaDispatches, emulated_gpu
from datamodules.batch import Captions, Images
from datamodules.karpathy import KarpathyDataModule
from datamodules.vocabulary import END
from guidecap.evaluation.loading import load_model
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.backends.cuda import CudaBackend
from lightning_modules.blocks.lstm import Lstm

PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm)


class SumsInFp32(TorchDispatchMode):
    """A product of bf16 numbers is summed in fp32 and rounded once, as on a GPU. A CPU's own can be slow."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.overloadpacket in PRODUCTS and args[0].dtype == torch.bfloat16:
            return operator(*tree_map_only(Tensor, Tensor.float, args), **kwargs or {}).bfloat16()
        return operator(*args, **kwargs or {})


def measure(run: Path, images: int = 32) -> dict[str, dict[str, float]]:
    """On validation images. Each one's captions are joined, to make one of the greatest length."""
    model = load_model(run, device="cpu")
    module, config = model.module, model.config
    module.captioner.requires_grad_(True)
    data = KarpathyDataModule(
        config.data,
        evaluation_batch_size=images,
        tokenizer=config.captions.tokenizer,
        min_count=config.captions.min_count,
        max_length=module.shape.max_length,
        more_words=model.header.words,
    )
    [batch] = data.sample_batches("val", images)
    inputs = module, batch.images, _joined(batch.captions, module.shape.max_length)
    exact = _step(*inputs)
    with emulated_gpu(), SumsInFp32():
        rounded = _step(*inputs, bf16=True)
        with patch.object(CudaBackend, "lstm_cell", _cell_in_fp32):
            kept = _step(*inputs, bf16=True)
    return {
        label: {name: ((found[name] - exact[name]).norm() / exact[name].norm()).item() for name in exact}
        for label, found in (("fp32 cell", kept), ("bf16 cell", rounded))
    }


def _joined(captions: Captions, longest: int) -> Captions:
    rows = [row[row != END][:longest] for row in captions.unpack(captions.targets).flatten(1)]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return Captions.pack(tokens[:, None], torch.tensor([[len(row)] for row in rows]))


def _cell_in_fp32(_: CudaBackend, lstm: Lstm, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    hidden, cell = lstm.update(gates.float(), cell.float())
    return hidden.to(gates.dtype), cell


def _step(
    module: CaptioningModule, images: Images, captions: Captions, bf16: bool = False
) -> dict[str, Tensor]:
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16), AsCudaDispatches():
        reading = module(images)
        trace = reading.run(captions)
        nll = reading.nll(trace)
    gradients = torch.autograd.grad(nll.sum(), [*module.captioner.parameters()], materialize_grads=True)
    return {
        "last hidden state": trace.hidden[-1][-captions.sizes[-1] :].detach().double(),
        "each word's NLL": nll.detach().double(),
        "loss": nll.detach().double().sum(),
        "gradient": torch.cat([each.flatten() for each in gradients]).double(),
    }


def main(run: Path, images: int = 32) -> None:
    print(json.dumps(measure(run, images), indent=2))


if __name__ == "__main__":
    typer.run(main)
