"""Telling a fault of the device from a fault of the model that was being loaded onto it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from advyolo.core.errors import InputError, first_line

_DEVICE_WORDS = re.compile(r"\b(CUDA|cuDNN|CUDNN_|CUBLAS_|HIP error|MPS backend|NVIDIA driver)")


def is_device_fault(error: BaseException) -> bool:
    """Tell whether PyTorch raised this for the device, such as a card that is full or too old for its build."""
    if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
        return True
    return isinstance(error, RuntimeError) and _DEVICE_WORDS.search(first_line(error)) is not None


@contextmanager
def naming_device_faults(device: torch.device) -> Iterator[None]:
    """Report a fault of the device as such, even if the block has already reworded it as one of a file."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        if cause is None or not is_device_fault(cause):
            raise
        raise InputError(
            f"the device {device} failed ({first_line(cause)}); check that it has free memory and that this build of "
            "PyTorch supports it, or use --device cpu"
        ) from cause
