"""COCO's average precision, for the images as they are and for bootstrap resamples of them."""

from collections.abc import Sequence

import numpy as np

from advyolo.core.boxes import SIZES, Array
from advyolo.metrics.matching import THRESHOLDS, Matches

_RECALLS = np.linspace(0, 1, 101)
_CELLS_AT_ONCE = 1 << 22


class Ranking:
    """All detections of one target on one set of images, best first."""

    def __init__(self, images: Sequence[Matches], classes: int) -> None:
        def gathered(field: str) -> Array:
            return np.concatenate([getattr(image, field) for image in images])

        def owners(field: str) -> Array:
            return np.arange(len(images), dtype=np.int32).repeat([len(getattr(image, field)) for image in images])

        order = np.argsort(-gathered("scores"), kind="stable")
        self._labels, self._hits, self._ignored = (gathered(field)[order] for field in ("labels", "hits", "ignored"))
        self._owners = owners("labels")[order]
        self._objects = gathered("objects")
        self._in_size = gathered("in_size")
        self._object_owners = owners("objects")
        self.images = len(images)
        self.classes = classes

    def precision(self, weights: Array | None = None, size: str = "all") -> Array:
        """AP [resample, class, IoU threshold], where `weights` [resample, image] count each image's copies.

        It is NaN for a class without objects.
        """
        weights = np.ones((1, self.images), np.uint8) if weights is None else weights
        column = list(SIZES).index(size)
        result = np.full((len(weights), self.classes, len(THRESHOLDS)), np.nan)
        for label in np.unique(self._objects[self._in_size[:, column]]):
            holders = self._object_owners[(self._objects == label) & self._in_size[:, column]]
            rows = np.flatnonzero(self._labels == label)
            hit_rows = np.flatnonzero(self._hits[rows, column])
            rows = rows[: hit_rows[-1] + 1 if len(hit_rows) else 0]  # what follows the last hit changes nothing
            hits = self._hits[rows, column]
            ignored = self._ignored[rows, column]
            owners = self._owners[rows]
            step = max(1, _CELLS_AT_ONCE // max(len(rows), len(holders)))
            for start in range(0, len(weights), step):
                some = weights[start : start + step]
                result[start : start + step, label] = _class_precision(
                    some[:, owners], some[:, holders].sum(1), hits, ignored
                )
        return result


def _class_precision(copies: Array, objects: Array, hits: Array, ignored: Array) -> Array:
    result = np.zeros((len(copies), len(THRESHOLDS)))
    everything = copies.cumsum(1, dtype=np.int32)
    for threshold in range(len(THRESHOLDS)):
        at = np.flatnonzero(hits >> threshold & 1)
        skipped = np.flatnonzero(ignored >> threshold & 1)
        right = copies[:, at].cumsum(1, dtype=np.int32)
        claimed = everything[:, at]
        if len(skipped):
            claimed -= np.pad(copies[:, skipped].cumsum(1, dtype=np.int32), ((0, 0), (1, 0)))[
                :, skipped.searchsorted(at)
            ]
        best_from_here = np.maximum.accumulate((right / claimed.clip(1))[:, ::-1], 1)[:, ::-1]
        reached = _RECALLS.searchsorted(right / objects.clip(1)[:, None], "right")
        result[:, threshold] = (best_from_here * np.diff(reached, axis=1, prepend=0)).sum(1) / len(_RECALLS)
    return np.where(objects[:, None] > 0, result, np.nan)


def mean_precision(precision: Array) -> Array:
    """The mAP of each resample, over the classes that it holds; NaN if it holds none."""
    return defined_mean(precision.mean(2), 1)


def defined_mean(values: Array, axis: int) -> Array:
    """The mean of what is not NaN, or NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)
