"""Scores of one target, from its detections in the journal. Each is computed once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from advyolo.core.boxes import Boxes
from advyolo.core.files import digest
from advyolo.core.keys import Key
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.scene_tiles import TileImage
from advyolo.detectors.handles import Model
from advyolo.engine.population import Population
from advyolo.engine.scoring import Harm, Score, harm_to, score
from advyolo.engine.store.cache import Cache
from advyolo.engine.store.ledger import read_detections
from advyolo.metrics import rates


@dataclass(frozen=True)
class Scorer:
    """Scores a `target` against `truth`, which is the first images of a `population`, with their labels.

    An image of a variant is given by its name in the journal, so one score may take its images from several variants.
    """

    cache: Cache
    population: Population
    target: Model
    truth: Dataset
    resamples: int

    @cached_property
    def _target_key(self) -> Key:
        return self.cache.target_key(self.target)

    @cached_property
    def _harm_key(self) -> Key:
        return self.cache.key("harm", self._target_key, self.cache.confidence)

    def found(self, sample: Sample, image_name: str) -> Boxes:
        """Give the target's detections on an image. Those on a tile are the ones that it answers for."""
        found = read_detections(self.cache.journal, self._target_key, image_name)
        return sample.image.own_detections(found, sample.boxes) if isinstance(sample.image, TileImage) else found

    def harm(self, sample: Sample, image_name: str) -> Harm:
        """Say how the target fared on one image alone."""

        def compute() -> Harm:
            return harm_to(self.found(sample, image_name), sample, len(self.truth.names), self.cache.confidence)

        return Harm(*self.cache.cached(compute, self._harm_key, image_name))

    def score(self, image_names: Mapping[str, str]) -> Score:
        """Score the sample, given the name of the image to take for each sample's id."""
        key = self.cache.key("score", self._target_key, self.cache.confidence, self.resamples, len(self.population))
        names = digest([image_names[sample.id] for sample in self.truth.samples])
        return Score.from_plain_data(self.cache.cached(lambda: self._computed(image_names).as_plain_data(), key, names))

    def _computed(self, image_names: Mapping[str, str]) -> Score:
        """Score the sample, and add the draws of each smaller sample, by which it pairs with scores on fewer images."""
        count = len(self.truth)
        weights = self.population.first(count).weights
        resamples = rates.resamples(count, count=self.resamples if count > 1 else 0, weights=weights)
        detections = (self.found(sample, image_names[sample.id]) for sample in self.truth.samples)
        result = score(detections, self.truth, self.cache.confidence, resamples, count < len(self.population))

        smaller_samples = {}
        smaller_sizes = [size for size in self.population.order.sizes if size < count]
        if smaller_sizes and self.resamples:
            previous = self._on(smaller_sizes[-1]).score(image_names)
            smaller_samples = {**previous.details["smaller_samples"], str(smaller_sizes[-1]): previous.draws()}
        return result.with_details(
            tiles=self.population.has_tiles,
            order=self.population.order_digest,
            smaller_samples=smaller_samples,
        )

    def _on(self, count: int) -> "Scorer":
        """Give the scorer of a smaller sample."""
        wanted = {sample.id for sample in self.population.first(count).dataset.samples}
        samples = tuple(sample for sample in self.truth.samples if sample.id in wanted)
        return replace(self, truth=replace(self.truth, samples=samples))
