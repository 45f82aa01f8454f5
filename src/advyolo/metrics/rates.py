"""ASR, ATR, and their intervals by a paired bootstrap over images."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from advyolo.core.boxes import Array
from advyolo.metrics.precision import defined_mean

RESAMPLES = 400
# Resamples understate both where a class has few objects. These bring the simulated coverage to 95%.
_SPREAD = 1.2
_BIAS = 2.5


class Difference(TypedDict):
    difference: float | None
    interval: list[float] | None
    real: bool


def resamples(images: int, seed: int = 0, count: int = RESAMPLES) -> Array:
    """How often each image is drawn [1 + count, images]; the first row takes each once."""
    rng = np.random.default_rng(seed)
    rows = (np.bincount(rng.integers(images, size=images), minlength=images).astype(np.uint8) for _ in range(count))
    return np.stack([np.ones(images, np.uint8), *rows])


def defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure on the images as they are, and then on each resample. All of a run's share their resamples."""

    draws: Array

    @classmethod
    def unpacked(cls, text: str) -> "Estimate":
        return cls(np.frombuffer(base64.b64decode(text), "<f4").astype(float))

    @classmethod
    def mean(cls, estimates: Iterable["Estimate"]) -> "Estimate":
        """Of those that are defined."""
        rows = [estimate.draws for estimate in estimates if estimate.value is not None]
        return cls(defined_mean(np.stack(rows), 0) if rows else np.array([np.nan]))

    @property
    def point(self) -> float:
        return float(self.draws[0])

    @property
    def value(self) -> float | None:
        return defined(self.point)

    def packed(self) -> str:
        """As base64 of little-endian float32, which lets a later report pair two runs."""
        return base64.b64encode(self.draws.astype("<f4").tobytes()).decode()

    def lost_from(self, clean: "Estimate") -> "Estimate":
        """ASR; undefined (NaN) where the clean mAP is zero."""
        return Estimate(1 - self.draws / np.where(clean.draws > 0, clean.draws, np.nan))

    def interval(self, lowest: float = -np.inf, highest: float = 1.0) -> list[float] | None:
        """A 95% interval: the spread of the resamples, set about the estimate.

        mAP on few images runs high, and resampling lifts it again. Plain percentiles would carry that bias twice, so
        the interval is widened by it on the other side instead.
        """
        draws = self.draws[1:][np.isfinite(self.draws[1:])]
        if self.value is None or len(draws) < len(self.draws) / 2:
            return None
        low, middle, high = np.percentile(draws, [2.5, 50, 97.5])
        lift = _BIAS * (middle - self.point)
        bounds = self.point + _SPREAD * (np.array([low, high]) - middle) - [max(lift, 0), min(lift, 0)]
        return np.clip(bounds, lowest, highest).tolist()

    def minus(self, other: "Estimate") -> Difference:
        """A paired difference, which is called real only if its interval leaves out zero."""
        gap = Estimate(self.draws - other.draws)
        bounds = gap.interval(highest=np.inf)
        return {"difference": gap.value, "interval": bounds, "real": bool(bounds and bounds[0] * bounds[1] > 0)}
