"""Estimates with intervals, by a paired bootstrap over images."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypedDict

import numpy as np

from advyolo.core.boxes import Array

RESAMPLES = 400
_TAIL = 0.025  # the chance that is left on each side of an interval
# Resamples understate both where a class has few objects. These bring the simulated coverage to 95%.
_SPREAD = 1.2
_BIAS = 2.5
# A growing sample is looked at several times, and may stop on a lucky one. It needs more spread, and most when small.
_GROWING_SPREAD = 1.35
_SMALL_SAMPLE_SPREAD = 3  # divided by the number of images
_WEIGHT_STEPS = 64  # the smallest weight of an image, as a whole number


class Difference(TypedDict):
    """The difference of two estimates. It is `real` if its interval leaves out zero."""

    difference: float | None
    interval: list[float] | None
    real: bool


def resamples(images: int, seed: int = 0, count: int = RESAMPLES, weights: Array | None = None) -> Array:
    """Draw `count` bootstrap resamples, as how much each image counts in each: [1 + count, images].

    The first row is the sample itself. With `weights`, an image counts in proportion to its weight each time that it
    is drawn. The result is in whole numbers, so that sums are exact and a recall of 1 is not rounded to just below it.
    """
    copies = _copies(images, seed, count)
    if weights is None or (weights == weights[0]).all():
        return copies
    return copies * np.rint(_WEIGHT_STEPS * weights / weights.min()).astype(np.int32)


@lru_cache(maxsize=16)
def _copies(images: int, seed: int, count: int) -> Array:
    """Draw how often each image is in each resample. Every score on so many images shares the array."""
    rng = np.random.default_rng(seed)
    copies = np.ones((1 + count, images), np.uint8)
    for row in copies[1:]:
        row[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    copies.setflags(write=False)
    return copies


def effective_count(weights: Array) -> float:
    """Give the number of equally weighted images that would say as much as images with these weights (Kish, 1965)."""
    weights = weights.astype(float)
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0


def defined(value: float) -> float | None:
    """Give None in place of NaN or infinity, which JSON cannot hold."""
    return float(value) if np.isfinite(value) else None


def defined_mean(values: Array, axis: int) -> Array:
    """Average the values that are not NaN. The result is NaN where all are."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, giving NaN where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure on the sample, in `draws[0]`, and on each resample of it, in the other `draws`.

    Estimates on the same images share their resamples, so arithmetic on their draws is paired. `images` is the
    effective number of images that the figure rests on, or infinity where that is not known. It is `sampled` if those
    are not all the images, but the first of a sample that could have grown further.
    """

    draws: Array
    images: float = math.inf
    sampled: bool = False

    @classmethod
    def unpacked(cls, text: str, images: float = math.inf, sampled: bool = False) -> "Estimate":
        """Read the draws that `packed` wrote."""
        return cls(np.frombuffer(base64.b64decode(text), "<f4").astype(float), images, sampled)

    @classmethod
    def mean(cls, estimates: Iterable["Estimate"]) -> "Estimate":
        """Average the estimates that are defined."""
        known = [estimate for estimate in estimates if estimate.value is not None]
        if not known:
            return cls(np.array([np.nan]))
        draws = np.stack([estimate.draws for estimate in known])
        return _derived(defined_mean(draws, 0), *known)

    @property
    def point(self) -> float:
        """The figure on the sample, which is NaN if it is undefined."""
        return float(self.draws[0])

    @property
    def value(self) -> float | None:
        """The figure on the sample, which is None if it is undefined."""
        return defined(self.point)

    @property
    def unseen_share(self) -> float:
        """The largest share of all images that could behave unlike every image of the sample, and have been missed.

        It is Clopper and Pearson's bound for an event that was never seen: 21% after 16 images, and 3% after 128.
        """
        return 1 - _TAIL ** (1 / self.images) if self.images else 1.0

    def packed(self) -> str:
        """Write the draws as base64 of little-endian float32, which lets a later report pair two runs."""
        return base64.b64encode(self.draws.astype("<f4").tobytes()).decode()

    def lost_from(self, clean: "Estimate") -> "Estimate":
        """Give the share of the `clean` figure that is lost, such as the ASR. It is undefined where that is zero."""
        return _derived(1 - ratio(self.draws, clean.draws), self, clean)

    def interval(self, lowest: float = -np.inf, highest: float = 1.0) -> list[float] | None:
        """Give the 95% interval of a share, such as a mAP, a recall or an ASR, or None if the resamples say nothing.

        Resamples do not vary where all images behave alike. So the interval also reaches as far as the figure would
        move if the `unseen_share` of the images scored 0, or 1.
        """
        if self.resampled_interval is None:
            return None
        low, high = self.resampled_interval
        low = min(low, self.point - self.unseen_share * max(self.point, 0))
        high = max(high, self.point + self.unseen_share * max(1 - self.point, 0))
        return [float(min(max(bound, lowest), highest)) for bound in (low, high)]

    @cached_property
    def resampled_interval(self) -> tuple[float, float] | None:
        """The spread of the resamples, set about the figure, or None if most of them are undefined.

        mAP on few images runs high, and resampling lifts it again. Plain percentiles would carry that bias twice, so
        the interval is widened by it on the other side instead.
        """
        draws = self.draws[1:][np.isfinite(self.draws[1:])]
        if self.value is None or len(draws) < len(self.draws) / 2:
            return None
        low, middle, high = np.quantile(draws, [_TAIL, 0.5, 1 - _TAIL]).tolist()
        spread = _GROWING_SPREAD + _SMALL_SAMPLE_SPREAD / max(self.images, 1) if self.sampled else _SPREAD
        lift = _BIAS * (middle - self.point)
        return (
            self.point - spread * (middle - low) - max(lift, 0),
            self.point + spread * (high - middle) - min(lift, 0),
        )

    def minus(self, other: "Estimate") -> Difference:
        """Give the paired difference from another estimate on the same images.

        If it is the same in every resample, the two may still differ on images that were not seen, and the interval
        allows for those.
        """
        gap = _derived(self.draws - other.draws, self, other)
        if gap.resampled_interval is None:
            return {"difference": gap.value, "interval": None, "real": False}
        low, high = gap.resampled_interval
        if low == high:
            scale = max(abs(self.point), abs(other.point)) or 1
            margin = gap.unseen_share * scale
            low -= margin
            high += margin
        return {"difference": gap.value, "interval": [low, high], "real": low > 0 or high < 0}


def _derived(draws: Array, *parents: Estimate) -> Estimate:
    """Make an estimate that was computed from others, and so is as uncertain as the least certain of them."""
    return Estimate(draws, min(each.images for each in parents), any(each.sampled for each in parents))
