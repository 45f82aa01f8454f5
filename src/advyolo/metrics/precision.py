"""COCO's average precision (AP), for a sample of images and for bootstrap resamples of it."""

from collections.abc import Sequence

import numpy as np

from advyolo.core.boxes import SIZES, Array
from advyolo.metrics.matching import THRESHOLDS, Matches, concatenated, image_indices
from advyolo.metrics.rates import defined_mean

_RECALL_LEVELS = 101  # from 0 to 1
_RECALL_STEP = 0.01
_VALUES_AT_ONCE = 1 << 21  # resamples times detections; this bounds the memory


class Ranking:
    """All detections of one target on one set of images, best first."""

    def __init__(self, images: Sequence[Matches], classes: int) -> None:
        every = concatenated(images)
        best_first = np.argsort(-every.scores, kind="stable")
        self._labels = every.labels[best_first]
        self._hits = every.hits[best_first]
        self._ignored = every.ignored[best_first]
        self._detection_images = image_indices([image.labels for image in images])[best_first]
        self._objects = every.objects
        self._in_size = every.in_size
        self._object_images = image_indices([image.objects for image in images])
        self.images = len(images)
        self.classes = classes

    def precision(self, weights: Array | None = None, size: str = "all") -> Array:
        """Give the AP [resample, class, IoU threshold] for objects of one size. It is NaN for a class without any.

        `weights` [resample, image] are whole numbers that say how often each image counts; by default, once.
        """
        if weights is None:
            weights = np.ones((1, self.images), np.uint8)
        size_index = list(SIZES).index(size)
        counted = self._in_size[:, size_index]
        result = np.full((len(weights), self.classes, len(THRESHOLDS)), np.nan)
        for label in np.unique(self._objects[counted]):
            object_images = self._object_images[counted & (self._objects == label)]
            rows = self._rows_to_last_hit(label, size_index)
            step = max(1, _VALUES_AT_ONCE // max(len(rows), len(object_images)))
            for start in range(0, len(weights), step):
                some = weights[start : start + step]
                result[start : start + step, label] = _class_precision(
                    copies=some[:, self._detection_images[rows]],
                    objects=some[:, object_images].sum(1),
                    hits=self._hits[rows, size_index],
                    ignored=self._ignored[rows, size_index],
                )
        return result

    def _rows_to_last_hit(self, label: int, size_index: int) -> Array:
        """List the detections of a class down to its last hit, since those that follow do not change its AP."""
        rows = np.flatnonzero(self._labels == label)
        hits = np.flatnonzero(self._hits[rows, size_index])
        return rows[: hits[-1] + 1] if len(hits) else rows[:0]


def _class_precision(copies: Array, objects: Array, hits: Array, ignored: Array) -> Array:
    """Give the AP [resample, IoU threshold] of one class, from its detections, best first.

    `copies` [resample, detection] says how often each detection counts, and `objects` [resample] how many there are
    to find. `hits` and `ignored` have a bit for each IoU threshold.
    """
    result = np.zeros((len(copies), len(THRESHOLDS)))
    detections_so_far = copies.cumsum(1, dtype=np.int64)
    for threshold in range(len(THRESHOLDS)):
        # Precision and recall are needed only at the hits, where the curve has its corners.
        hit_ranks = np.flatnonzero(hits >> threshold & 1)
        if not len(hit_ranks):
            continue
        correct = copies[:, hit_ranks].cumsum(1, dtype=np.int64)
        counted = detections_so_far[:, hit_ranks]
        ignored_ranks = np.flatnonzero(ignored >> threshold & 1)
        if len(ignored_ranks):
            ignored_so_far = _running_totals(copies[:, ignored_ranks])
            counted -= ignored_so_far[:, ignored_ranks.searchsorted(hit_ranks)]
        precision = correct / np.maximum(counted, 1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        recall = correct / np.maximum(objects, 1)[:, None]
        # Each hit answers for those of the levels of recall that it is the first to reach.
        levels = _levels_reached(recall)
        new_levels = levels.copy()
        new_levels[:, 1:] -= levels[:, :-1]
        result[:, threshold] = np.einsum("rh,rh->r", best_from_here, new_levels) / _RECALL_LEVELS
    return np.where(objects[:, None] > 0, result, np.nan)


def _levels_reached(recall: Array) -> Array:
    """Count the levels that are at or below each recall, rounding each level as COCO's own code does."""
    nearest = np.rint(recall * (_RECALL_LEVELS - 1))
    return nearest + (nearest * _RECALL_STEP <= recall)


def _running_totals(values: Array) -> Array:
    """Sum each row cumulatively, so that column `i` has the total of the first `i` values."""
    totals = np.zeros((len(values), values.shape[1] + 1), np.int64)
    np.cumsum(values, 1, dtype=np.int64, out=totals[:, 1:])
    return totals


def mean_precision(precision: Array) -> Array:
    """Give the mAP of each resample, over the classes that it holds. It is NaN if it holds none."""
    return defined_mean(precision.mean(2), 1)
