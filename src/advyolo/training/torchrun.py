"""Training on several processes that `torchrun` has started. On one process, all of this does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, and yield this one's device."""
    if "LOCAL_RANK" not in os.environ or distributed.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    """Give this process's number, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def process_count() -> int:
    """Count the processes that train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def agreed(value: T) -> T:
    """Give every process the first one's value. Their clocks and measurements differ, but they must decide alike."""
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values, 0)
    return values[0]


def average_gradients(weights: Iterable[Tensor]) -> None:
    """Replace each weight's gradient by its mean over the processes."""
    if not distributed.is_initialized():
        return
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / process_count()
    distributed.all_reduce(flat)
    means = flat.split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view(gradient.shape))
