"""The one fixed, random order in which a dataset's images are sampled, and the weights that keep samples unbiased.

Images are grouped into strata by their rarest class. Each stratum is shuffled, and its images arrive at an even pace
from a random start; the order is that of their arrival. A stratum of a rarer class has a quicker pace, so that small
samples hold every class. Crowded images have quicker strata of their own, since a few of them may hold most of the
objects, and fare worst. The order depends on the labels alone.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advyolo.core.boxes import Array

FIRST_SIZE = 4
_NEARLY_ALL = 0.75  # a sample with more than this share of the images saves too little to be worth a step
_EMPTY = -1  # the rarest class of an image without objects
_CROWDED = 3  # times the mean number of objects, in the images that have the same rarest class


class Subset(NamedTuple):
    """The indices of a sample's images, in the dataset's order, and how many of all images each stands for."""

    indices: Array
    weights: Array


class SampleOrder:
    """An order of images, given the labels of each one's objects. Every sample is a beginning of this order."""

    def __init__(self, labels: Sequence[Array], seed: int = 0) -> None:
        classes = [set(image.tolist()) for image in labels]
        holders = Counter(label for image in classes for label in image)
        rarest = [min(image, key=lambda label: (holders[label], label), default=_EMPTY) for image in classes]
        crowding = _crowding(np.array(rarest), np.array([len(image) for image in labels]))
        keys = np.column_stack([crowding > _CROWDED, rarest])
        strata, self._stratum_of, self._stratum_sizes = np.unique(keys, return_inverse=True, return_counts=True, axis=0)
        is_crowded, rarest_classes = strata.T
        mean_crowding = np.bincount(self._stratum_of, crowding) / self._stratum_sizes
        self._paces = _paces(rarest_classes, self._stratum_sizes, holders) * np.where(is_crowded, mean_crowding, 1)
        rng = np.random.default_rng(seed)
        self._arrivals = np.empty(len(labels))
        for stratum, (size, pace) in enumerate(zip(self._stratum_sizes, self._paces, strict=True)):
            self._arrivals[self._stratum_of == stratum] = (rng.permutation(size) + rng.random()) / pace
        self.indices = np.argsort(self._arrivals, kind="stable")

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def sizes(self) -> list[int]:
        """The sizes through which a sample grows: 4, 8, 16 and so on, and at last all images."""
        sizes = []
        size = FIRST_SIZE
        while size <= _NEARLY_ALL * len(self):
            sizes.append(size)
            size *= 2
        return [*sizes, len(self)]

    def first(self, count: int) -> Subset:
        """Take the first `count` images, each weighted by the inverse of its chance of being among them."""
        indices = np.sort(self.indices[:count])
        if count >= len(self):
            return Subset(indices, np.ones(len(self)))
        strata = self._stratum_of[indices]
        share_taken = np.bincount(strata)[strata] / self._stratum_sizes[strata]
        # A small stratum may not have arrived at all when the first image that is left out does.
        cutoff = self._arrivals[self.indices[count]]
        chance_of_any = np.minimum(1, cutoff * self._paces[strata])
        return Subset(indices, 1 / (share_taken * chance_of_any))

    def steps(self) -> Array:
        """Give for each image the position, among `sizes`, of the first sample that holds it."""
        ranks = np.argsort(self.indices)
        return np.searchsorted(self.sizes, ranks, side="right")


def _crowding(rarest: Array, objects: Array) -> Array:
    """Give each image's number of objects, as a multiple of the mean among the images with the same rarest class."""
    _, group, group_sizes = np.unique(rarest, return_inverse=True, return_counts=True)
    means = np.bincount(group, objects) / group_sizes
    return objects / np.maximum(means[group], 1)


def _paces(rarest_classes: Array, sizes: Array, holders: Counter[int]) -> Array:
    """Give how many images of each stratum arrive in a unit of time. `holders` counts the images with each class.

    mAP would be measured best with equally many images of each class, and overall recall with an equal chance for each
    image. A chance in inverse proportion to the square root of the class's frequency lies halfway between.
    """
    is_empty = rarest_classes == _EMPTY
    frequencies = np.where(is_empty, sizes.sum(), [holders[label] for label in rarest_classes.tolist()])
    paces = sizes / np.sqrt(frequencies)
    if not is_empty.all():  # most tiles of a scene may be empty, but they get at most half of a sample
        paces[is_empty] = np.minimum(paces[is_empty], paces[~is_empty].sum())
    return paces
