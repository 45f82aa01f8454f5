"""A condition: a change of an image that no attacker chose, and that leaves its labels valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from advyolo.conditions.natural import KINDS
from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import require, unknown
from advyolo.core.pixels import resize, size_of
from advyolo.core.plugins import own_filter

LEVELS = (1, 2, 3)


@dataclass(frozen=True)
class Condition:
    """One of ours at a `level` from 0 to 3, or a user's `own`: a callable on an image, or a MAITE augmentation."""

    name: str
    level: float = 1
    own: Any = None

    @property
    def value(self) -> float | None:
        """In its physical unit."""
        return None if self.own else float(np.interp(self.level, range(4), KINDS[self.name].values))

    @property
    def unit(self) -> str:
        return "" if self.own else KINDS[self.name].unit

    def __call__(self, pixels: Array, objects: Boxes, rng: np.random.Generator) -> Array:
        if self.value is not None:
            return KINDS[self.name].apply(np.ascontiguousarray(pixels), self.value, rng) if self.level else pixels
        own = partial(self._augmented, objects) if hasattr(self.own, "metadata") else self.own
        return own_filter(own, pixels, f"the condition {self.name}")

    def _augmented(self, objects: Boxes, pixels: Array) -> Array | None:
        """It may resize the image, as a simulated sensor does, but not move what is in it."""
        objects = objects if len(objects) else Boxes.of([0, 0, *size_of(pixels)], [0])  # NRTK fails without a box
        target = SimpleNamespace(boxes=objects.xyxy.copy(), labels=objects.labels.copy(), scores=objects.scores.copy())
        (image,), (returned,), _ = self.own(([pixels.transpose(2, 0, 1).copy()], [target], [{"id": 0}]))
        if (
            (image := np.asarray(image)).ndim != 3
            or len(image) not in (1, 3)
            or (image.dtype.kind == "f" and image.max() <= 1)
        ):
            return None
        image = image.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0).repeat(3 // len(image), 2)
        boxes = np.asarray(returned.boxes).reshape(-1, 4)
        expected = objects.resized(size_of(pixels), size_of(image)).xyxy
        kept = boxes.shape == expected.shape and any(
            np.allclose(boxes, each, atol=1.5) for each in (expected, objects.xyxy)
        )
        require(kept, f"the condition {self.name} moves the objects, so their labels would not hold")
        return resize(image, size_of(pixels))


def conditions_of(given: Sequence[str | Callable[..., Any]]) -> tuple[Condition, ...]:
    """From `haze` (at each level), `haze:2`, or a user's own."""
    found: list[Condition] = []
    for each in given:
        if not isinstance(each, str):
            about = getattr(each, "metadata", None) or {}
            name = str(about.get("id") or getattr(each, "__name__", type(each).__name__))
            taken = name in KINDS or any(name == other.name for other in found)
            found.append(Condition(f"{name}-{len(found) + 1}" if taken else name, own=each))
            continue
        name, _, level = each.strip().lower().partition(":")
        if name not in KINDS:
            raise unknown("condition", name, KINDS)
        scale = ", ".join(f"{at} is {KINDS[name].unit.format(value)}" for at, value in enumerate(KINDS[name].values))
        valid = not level or (level.replace(".", "", 1).isdecimal() and float(level) <= LEVELS[-1])
        require(valid, f"condition {each}: its level is from 0 to 3, where {scale}")
        levels = [int(number) if (number := float(level)).is_integer() else number] if level else LEVELS
        found += [new for at in levels if (new := Condition(name, at)) not in found]
    return tuple(found)
