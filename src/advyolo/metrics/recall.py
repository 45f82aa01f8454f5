"""Recall and false alarms at an operating confidence and IoU 0.5, for a sample of images and its resamples."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advyolo.core.boxes import SIZES, Array
from advyolo.metrics.matching import Matches, concatenated, image_indices
from advyolo.metrics.rates import Estimate, effective_count, ratio

OBJECT_SIZES = tuple(SIZES)[1:]  # small, medium and large


class Recall(NamedTuple):
    """How many of some objects were found. The counts are plain, and the `estimate` is weighted."""

    found: int
    objects: int
    estimate: Estimate


class FalseAlarms(NamedTuple):
    """The detections that match no label. The `total` is a plain count, and the rate is weighted."""

    total: int
    rate: Estimate
    interval: list[float] | None


class Tally:
    """The objects and the false detections of one target on a sample, from which any confidence can be judged.

    `weights` [resample, image] say how often each image counts; their first row is the sample itself. It is
    `sampled` if these are not all the images.
    """

    def __init__(self, images: Sequence[Matches], weights: Array, sampled: bool = False) -> None:
        every = concatenated(images)
        false_scores = [image.false_scores for image in images]
        self.weights = weights.astype(float)
        self._sampled = sampled
        self._finder_scores = every.finder_scores
        self._object_images = image_indices([image.objects for image in images])
        self._false_scores = np.concatenate(false_scores)
        self._false_images = image_indices(false_scores)
        self.labels = every.objects
        # The size ranges share their ends. An object on a border counts as the larger size, and so only once.
        self.sizes = (every.in_size[:, 1:] * np.arange(len(OBJECT_SIZES))).max(1)

    def without_resamples(self) -> "Tally":
        """Give the tally of the sample alone, which is quicker where no interval is wanted."""
        alone = copy.copy(self)
        alone.weights = self.weights[:1]
        return alone

    def recall(self, confidence: float, among: Array | None = None) -> Recall:
        """Give the recall of all objects, or of those that the mask `among` picks."""
        if among is None:
            among = np.ones(len(self.labels), bool)
        objects = self._per_image(self._object_images[among])
        found = self._per_image(self._object_images[among & (self._finder_scores >= confidence)])
        draws = ratio(self.weights @ found, self.weights @ objects)
        images = effective_count(self.weights[0, objects > 0])
        return Recall(int(found.sum()), int(objects.sum()), Estimate(draws, images, self._sampled))

    def false_alarms(self, confidence: float, extents: Array) -> FalseAlarms:
        """Give the false alarms for each unit of `extents`, which has the extent of each image, such as its area."""
        alarms = self._per_image(self._false_images[self._false_scores >= confidence])
        draws = ratio(self.weights @ alarms, self.weights @ extents)
        estimate = Estimate(draws, effective_count(self.weights[0]), self._sampled)
        mean_extent = np.average(extents, weights=self.weights[0])
        interval = _count_interval(estimate, max(alarms.max(), 1) / mean_extent)
        return FalseAlarms(int(alarms.sum()), estimate, interval)

    def _per_image(self, images: Array) -> Array:
        """Count how often each image occurs among these indices."""
        return np.bincount(images, minlength=self.weights.shape[1]).astype(float)


def _count_interval(rate: Estimate, worst_rate: float) -> list[float] | None:
    """Give the 95% interval of a rate of events, such as false alarms.

    Most of them come from a few images, which a small sample may lack. So the interval also allows for the
    estimate's unseen share of the images having none, or having the `worst_rate`.
    """
    if rate.resampled_interval is None:
        return None
    low, high = rate.resampled_interval
    low = min(low, rate.point * (1 - rate.unseen_share))
    high = rate.point + math.hypot(high - rate.point, rate.unseen_share * worst_rate)
    return [max(low, 0.0), float(high)]
