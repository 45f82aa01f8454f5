"""Input defences: filters that an image passes before a detector sees it, and the source that attacks through them."""

import functools
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import require, unknown
from advyolo.core.pixels import Tile, fitted, resize, size_of, through_jpeg
from advyolo.core.plugins import own_filter
from advyolo.detectors.base import Detector, Output, Source, as_batch, size_of_batch
from advyolo.detectors.linear_model import LinearModel
from advyolo.detectors.randomness import seeded

_SMALL_SIZE = 128, 128


def _reduce_bit_depth(pixels: Array, bits: int) -> Array:
    step = 255 / (2**bits - 1)
    nearest_levels = (np.arange(256) / step).round() * step
    return cv2.LUT(pixels, nearest_levels.round().astype(np.uint8))


def _shrink_and_enlarge(pixels: Array, percent: int) -> Array:
    size = size_of(pixels)
    small = cv2.resize(pixels, fitted(size, max(size) * percent / 100), interpolation=cv2.INTER_AREA)
    return resize(small, size)


class _Kind(NamedTuple):
    """A built-in defence: a function of an image and a strength, and the strengths that it takes."""

    apply: Callable[[Array, int], Array]
    default_strength: int
    strengths: range


KINDS = {
    "jpeg": _Kind(through_jpeg, 75, range(1, 101)),
    "median": _Kind(cv2.medianBlur, 3, range(3, 32, 2)),
    "bit-depth": _Kind(_reduce_bit_depth, 4, range(1, 8)),
    "resize": _Kind(_shrink_and_enlarge, 50, range(5, 100)),
}


@dataclass(frozen=True)
class Defence:
    """A built-in defence at some strength, or a user's `own` callable.

    No hash covers what a callable does, so a random `token` tells it from every other.
    """

    kind: str
    strength: int = 0
    own: Callable[[Array], Array] | None = field(default=None, compare=False)
    token: str = ""

    @classmethod
    def parse(cls, given: str | Callable[[Array], Array]) -> "Defence":
        """Make a defence from a text such as `jpeg` or `jpeg:50`, or from a callable."""
        if not isinstance(given, str):
            return cls(getattr(given, "__name__", type(given).__name__), own=given, token=uuid.uuid4().hex)
        name, _, strength = given.strip().lower().partition(":")
        if name not in KINDS:
            raise unknown("defence", name, KINDS)
        if not strength:
            return cls(name, KINDS[name].default_strength)
        valid = KINDS[name].strengths
        is_valid = strength.isdecimal() and int(strength) in valid
        require(is_valid, f"defence {given}: its strength is one of {valid[0]}, {valid[1]}, ... {valid[-1]}")
        return cls(name, int(strength))

    def __str__(self) -> str:
        return f"{self.kind}{self.strength or ''}"

    def __call__(self, pixels: Array) -> Array:
        """Filter an RGB image of uint8."""
        if self.own is not None:
            return own_filter(self.own, pixels, f"the defence {self.kind}")
        return KINDS[self.kind].apply(np.ascontiguousarray(pixels), self.strength)


@dataclass(kw_only=True)
class Defended(Detector):
    """A detector behind a defence. If that moves pixels, the boxes move with them, as they would in use."""

    inner: Detector
    defence: Defence

    @classmethod
    def around(cls, inner: Detector, defence: Defence) -> "Defended":
        """Put a detector behind a defence."""
        return cls(**inner.description(), inner=inner, defence=defence)

    def predict(self, images: Sequence[Array], max_detections: int = 300, /) -> list[Boxes]:
        """Filter each image, and detect objects in the result."""
        return self.inner.predict(list(map(self._filtered, images)), max_detections)

    def source(self, dtype: torch.dtype) -> Source | None:
        """Return the detector's source behind the defence, if it has one."""
        inner = self.inner.source(dtype)
        self.no_gradients = self.inner.no_gradients
        return None if inner is None else _defended_source(inner, self.defence)

    def _filtered(self, pixels: Array) -> Array:
        """Apply the defence. A user's own may be random, and takes its seed from the image, so that scores repeat."""
        if self.defence.own is None:
            return self.defence(pixels)
        with seeded(zlib.crc32(np.ascontiguousarray(pixels).data)):
            return self.defence(pixels)


class _DefendedSource(Source):
    """Runs the real defence on the way forward, and a linear model of it on the way back (BPDA)."""

    def __init__(self, inner: Source, defence: Defence) -> None:
        self._inner = inner
        self._defence = defence
        self.imgsz = inner.imgsz
        self.device = inner.device
        self.dtype = inner.dtype
        self.resizes = inner.resizes

    def preprocess(self, images: Tensor) -> Tensor:
        """Return the defence's real results, with the gradient of its model."""
        inputs = list(images.detach().round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy())
        outputs = list(map(self._defence, inputs))
        filtered = as_batch(outputs, self.device)
        if images.requires_grad:
            modelled = _linear_model(self._defence, size_of_batch(images))(images, inputs, outputs)
            filtered = filtered + (modelled - modelled.detach())
        return self._inner.preprocess(filtered)

    def within(self, scene: Size, tile: Tile) -> Source:
        """Return the detector's source for one tile of a scene, behind the defence."""
        return _defended_source(self._inner.within(scene, tile), self._defence)

    def __call__(self, images: Tensor) -> Output:
        """Run the detector's source on images that have been through `preprocess`."""
        return self._inner(images)


@functools.lru_cache(maxsize=8)
def _defended_source(inner: Source, defence: Defence) -> Source:
    """Return the same object each time, so that it is only once tested for randomness."""
    return _DefendedSource(inner, defence)


@functools.lru_cache(maxsize=64)
def _linear_model(defence: Defence, size: Size) -> LinearModel:
    """Return the model of a defence on images of one size."""
    if defence.own is None:  # the built-in ones move nothing, and act alike at any size
        return LinearModel.of(defence, _SMALL_SIZE, may_move=False)
    with seeded(0):
        return LinearModel.of(defence, size)
