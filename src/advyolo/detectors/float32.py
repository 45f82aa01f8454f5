"""Computing in real float32. By default, PyTorch lets CUDA's convolutions round their inputs to ten bits (TF32)."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = (_backends.cudnn.conv, _backends.cuda.matmul, _backends.mkldnn.conv, _backends.mkldnn.matmul)
_lock = threading.Lock()
_blocks = 0  # that are running, on any thread
_changed: list[tuple[Any, str]] = []  # switches, with the values that they had before


@contextmanager
def real_float32() -> Iterator[None]:
    """Turn TF32 off while a block runs.

    The switches belong to the whole process, so the first block to begin sets them, and the last to end puts them back.
    Work that runs beside a prediction, such as an attack, must be in such a block too, or its precision would change
    under it.
    """
    global _blocks
    with _lock:
        if _blocks == 0:
            _turn_off()
        _blocks += 1
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if _blocks == 0:
                _put_back()


def _turn_off() -> None:
    _changed[:] = [(switch, switch.fp32_precision) for switch in _SWITCHES if switch.fp32_precision in ("tf32", "bf16")]
    for switch, _ in _changed:
        switch.fp32_precision = "ieee"


def _put_back() -> None:
    for switch, precision in _changed:
        switch.fp32_precision = precision
