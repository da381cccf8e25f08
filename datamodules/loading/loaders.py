"""DataLoaders whose items are whole batches."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader

from datamodules.loading.sampler import BatchPlan
from datamodules.loading.worker_signals import LeaveSignalsToParent, start_method


class _Plans(torch.utils.data.Dataset[BatchPlan]):
    def __getitem__(self, plan: BatchPlan) -> BatchPlan:
        return plan


def batch_loader(
    read: Callable[[Any], Any], plans: Iterable[BatchPlan], workers: int, pin_memory: bool
) -> DataLoader:
    """Gives `read(plan)` for each of a list or a sampler of plans."""
    listed: Any = plans if isinstance(plans, list) else None
    return DataLoader(
        _Plans() if listed is None else listed,
        sampler=plans if listed is None else None,
        batch_size=None,
        collate_fn=read,
        multiprocessing_context=start_method() if workers else None,
        num_workers=workers,
        persistent_workers=workers > 0,
        worker_init_fn=LeaveSignalsToParent() if workers else None,
        pin_memory=pin_memory,
        generator=torch.Generator(),  # Otherwise starting an epoch draws from the global generator.
    )
