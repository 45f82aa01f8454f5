"""Input defences, as wrappers of any detector, and the source that attacks through them (BPDA)."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import require, unknown
from advyolo.core.pixels import fitted, resize, size_of, through_jpeg
from advyolo.core.plugins import own_filter
from advyolo.detectors.base import Detector, Output, Source, as_batch


def _bit_depth(pixels: Array, bits: int) -> Array:
    step = 255 / (2**bits - 1)
    return cv2.LUT(pixels, ((np.arange(256) / step).round() * step).round().astype(np.uint8))


def _resize(pixels: Array, percent: int) -> Array:
    size = size_of(pixels)
    return resize(cv2.resize(pixels, fitted(size, max(size) * percent / 100), interpolation=cv2.INTER_AREA), size)


# The transform, its default strength, and the strengths that it takes.
KINDS: dict[str, tuple[Callable[[Array, int], Array], int, range]] = {
    "jpeg": (through_jpeg, 75, range(1, 101)),
    "median": (cv2.medianBlur, 3, range(3, 32, 2)),
    "bit-depth": (_bit_depth, 4, range(1, 8)),
    "resize": (_resize, 50, range(5, 100)),
}


@dataclass(frozen=True)
class Defence:
    """One of ours, or a user's `own` callable, which no hash covers and so is told apart by `token`."""

    kind: str
    strength: int = 0
    own: Callable[[Array], Array] | None = field(default=None, compare=False)
    token: str = ""

    @classmethod
    def parse(cls, text: str | Callable[[Array], Array]) -> "Defence":
        """From `jpeg` or `jpeg:50`, or a callable."""
        if not isinstance(text, str):
            return cls(getattr(text, "__name__", type(text).__name__), own=text, token=uuid.uuid4().hex)
        kind, _, given = text.strip().lower().partition(":")
        if kind not in KINDS:
            raise unknown("defence", kind, KINDS)
        _, default, valid = KINDS[kind]
        fits = not given or (given.isdecimal() and int(given) in valid)
        require(fits, f"defence {text}: its strength is one of {valid[0]}, {valid[1]}, ... {valid[-1]}")
        return cls(kind, int(given or default))

    def __str__(self) -> str:
        return f"{self.kind}{self.strength or ''}"

    def __call__(self, pixels: Array) -> Array:
        if self.own:
            return own_filter(self.own, pixels, f"the defence {self.kind}")
        return KINDS[self.kind][0](np.ascontiguousarray(pixels), self.strength)


@dataclass(kw_only=True)
class Defended(Detector):
    inner: Detector
    defence: Defence

    @classmethod
    def around(cls, inner: Detector, defence: Defence) -> "Defended":
        return cls(
            **{name: getattr(inner, name) for name in Detector.__dataclass_fields__}, inner=inner, defence=defence
        )

    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        return self.inner.predict([self.defence(pixels) for pixels in images], most)

    def source(self, dtype: torch.dtype) -> Source | None:
        inner = self.inner.source(dtype)
        self.no_gradients = self.inner.no_gradients
        return inner and _Through(inner, self.defence)


class _Through(Source):
    """The defence on the way forward, and the identity on the way back."""

    def __init__(self, inner: Source, defence: Defence) -> None:
        self._inner = inner
        self._defence = defence
        self.imgsz = inner.imgsz
        self.device = inner.device
        self.dtype = inner.dtype
        self.resizes = inner.resizes

    def preprocess(self, images: Tensor) -> Tensor:
        pixels = images.detach().round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
        return images + (as_batch([self._defence(image) for image in pixels], self.device) - images).detach()

    def __call__(self, images: Tensor) -> Output:
        return self._inner(images)
