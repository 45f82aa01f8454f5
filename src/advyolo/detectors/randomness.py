"""Noticing that a detector or a defence is random, and making its draws repeatable."""

import random
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.functional import interpolate

from advyolo.core.boxes import Array
from advyolo.core.pixels import fitted, size_of
from advyolo.detectors.base import Source, as_batch

_CPU = torch.device("cpu")
_TRIALS = 8  # a source that tosses a coin gives the same answer in all of them once in 128 times
_ROUNDING = 1e-3  # in logits and in pixels; a GPU need not add in the same order twice
_global_generators = threading.RLock()
_known: weakref.WeakKeyDictionary[Source, bool] = weakref.WeakKeyDictionary()


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch for a block, and then put them back as they were.

    They belong to the whole process, so one thread at a time is let in. A generator that the user's code made for
    itself is out of reach.
    """
    gpus = [device] if device.type == "cuda" else []
    with _global_generators, torch.random.fork_rng(gpus):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def is_random(source: Source, pixels: Array) -> bool:
    """Say whether a source answers differently to one image in several passes. Each source is tried only once."""
    if source not in _known:
        first = _answer(source, pixels, 0)
        others = (_answer(source, pixels, seed) for seed in range(1, _TRIALS))
        _known[source] = not all(_agree(first, other) for other in others)
    return _known[source]


@torch.no_grad()
def _answer(source: Source, pixels: Array, seed: int) -> torch.Tensor:
    """Return every candidate's box and logits, side by side, for one draw."""
    with seeded(seed, source.device):
        images = source.preprocess(as_batch([pixels], source.device))
        if not source.resizes:  # its detector would show it the image at this size
            images = interpolate(images, fitted(size_of(pixels), source.imgsz)[::-1], mode="bilinear")
        candidates = source(images).candidates
    return torch.cat(list(candidates), 2)


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, atol=_ROUNDING, equal_nan=True)
