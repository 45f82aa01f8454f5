"""All that an experiment can sample from: the dataset's images, or the tiles of its large scenes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from advyolo.core.boxes import Array
from advyolo.core.files import digest
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.framing import Framing
from advyolo.datasets.sampling import SampleOrder
from advyolo.datasets.scene_tiles import tiles_of
from advyolo.engine.compute.task import DENSE_DETECTIONS

_USUAL_DETECTIONS = 300


@dataclass(frozen=True)
class Draw:
    """The first images of a population's order, as a dataset. `weights` say how many of all each stands for."""

    dataset: Dataset
    weights: Array


class Population:
    """The images that samples are drawn from, in their fixed order. With `by_tiles`, a tiled scene is many images."""

    def __init__(self, dataset: Dataset, framing: Framing, by_tiles: bool) -> None:
        self.framing = framing
        self.has_tiles = by_tiles and any(map(framing.is_tiled, dataset.samples))
        self.dataset = replace(dataset, samples=tuple(self._cut(dataset))) if self.has_tiles else dataset
        self.order = SampleOrder([sample.boxes.objects.labels for sample in self.dataset.samples])
        self._steps = dict(zip((sample.id for sample in self.dataset.samples), self.order.steps(), strict=True))
        self._draws: dict[int, Draw] = {}
        densest = max(len(sample.boxes) for sample in dataset.samples)
        self.max_detections = max(_USUAL_DETECTIONS, 2 * densest) if dataset.labelled else DENSE_DETECTIONS

    def __len__(self) -> int:
        return len(self.dataset)

    def first(self, count: int) -> Draw:
        """Give the sample of the first `count` images."""
        if count not in self._draws:
            indices, weights = self.order.first(count)
            samples = tuple(self.dataset.samples[index] for index in indices)
            dataset = self.dataset if count >= len(self) else replace(self.dataset, samples=samples)
            self._draws[count] = Draw(dataset, weights)
        return self._draws[count]

    def step_of(self, sample: Sample) -> int:
        """Say at which of the order's sizes, counted from 0, an image joins the sample."""
        return int(self._steps[sample.id])

    @cached_property
    def order_digest(self) -> str:
        """A hash of the order. Two scores that share it were drawn and resampled alike."""
        return digest([self.dataset.samples[index].id for index in self.order.indices])[:16]

    @cached_property
    def mean_pixels(self) -> float:
        """The number of pixels in an average framed image."""
        return fmean(math.prod(self.framing.size(sample)) for sample in self.dataset.samples)

    def _cut(self, dataset: Dataset) -> list[Sample]:
        """List a dataset's images, with each tiled scene replaced by its tiles."""
        samples = []
        for sample in dataset.samples:
            samples += tiles_of(sample, self.framing.tile_side) if self.framing.is_tiled(sample) else [sample]
        return samples
