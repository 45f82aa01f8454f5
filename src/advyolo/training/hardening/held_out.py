"""Images that are held out of the training split, and a network's accuracy on them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from advyolo.attacks.auto import WHITE_BOX
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.core.boxes import Array, Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.core.pixels import size_of, tiles
from advyolo.core.runtime import fast_dtype, in_lanes, lane_count
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.detectors.base import Detector
from advyolo.metrics.matching import Matches, are_oriented, match
from advyolo.metrics.precision import Ranking
from advyolo.training.crops import Crop, Crops
from advyolo.training.hardening.weather import Weather

T = TypeVar("T")
_MAX_IMAGES = 64
_MAX_TILES = 8  # of one scene
_MAX_SHARE = 1 / 8  # of the images with objects
_CROP_SHARE = 0.3  # of the input size: the side of the crops that are attacked, which costs too much on whole images
_ENOUGH_OBJECTS = 20  # of a class, for it to count in full
_ATTACK_STEPS = 8
_ATTACK_BATCH = 8
_TRANSPOSITION = [[0, 1, 0], [1, 0, 0]]


def split(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Divide a training split into images to learn from and a few with objects to hold out."""
    with_objects = [index for index, sample in enumerate(dataset.samples) if len(sample.boxes.objects)]
    require(len(with_objects) > 1, f"{dataset.path}: needs at least two training images with objects, to hold one out")
    count = max(1, min(_MAX_IMAGES, int(_MAX_SHARE * len(with_objects))))
    held = set(np.random.default_rng(seed).choice(with_objects, count, replace=False).tolist())
    to_learn = [sample for index, sample in enumerate(dataset.samples) if index not in held]
    return to_learn, [dataset.samples[index] for index in sorted(held)]


class HeldOut:
    """Measures detectors on the held-out images: clean, under weather, and under attack.

    The original was most likely trained on these very images, and scores too well on them; forgetting them would
    look like a loss of accuracy. So they are transposed, which neither Ultralytics' training nor hardening does.
    """

    def __init__(
        self, images: Iterable[tuple[Array, Boxes]], imgsz: int, link: ClassLink, device: torch.device
    ) -> None:
        self._link = link
        self._device = device
        rng = np.random.default_rng(0)
        windows = [window for pixels, boxes in images for window in _windows(pixels, boxes, imgsz, rng)]
        self.images = [_transposed(windows[index]) for index in rng.permutation(len(windows))[:_MAX_IMAGES]]
        self._crop_side = max(64, 32 * round(_CROP_SHARE * imgsz / 32))
        with closing(Crops(self.images, upright=True)) as crops:
            self.crops = [crops.draw(rng, self._crop_side) for _ in range(max(_ATTACK_BATCH, len(self.images)))]

    def clean_map(self, detector: Detector) -> float:
        """Measure the mAP on the images as they are."""
        return self._map(lambda image: self._matches(detector, [image]), self.images)

    def weather_map(self, detector: Detector, weather: Weather) -> float:
        """Measure the mAP with each image under one of the conditions, which take turns."""
        conditions = weather.conditions

        def matches(index: int) -> list[Matches]:
            pixels, boxes = self.images[index]
            degraded = conditions[index % len(conditions)](pixels, boxes.objects, np.random.default_rng(index))
            return self._matches(detector, [Crop(degraded, boxes)])

        return self._map(matches, range(len(self.images)))

    def attacked_map(self, detector: Detector, eps: int) -> float:
        """Measure the mAP on crops under a short white-box attack, which is not the one that training uses."""
        detector = detector.resized(self._crop_side)
        source = detector.source(fast_dtype(self._device))
        assert source is not None
        attack = replace(WHITE_BOX, eps=eps, steps=_ATTACK_STEPS)

        def matches(start: int) -> list[Matches]:
            pixels, objects = zip(*self.crops[start : start + _ATTACK_BATCH], strict=True)
            results = perturb(attack, [LinkedSource(source, self._link)], pixels, objects)
            attacked = [Crop(result.pixels, boxes) for result, boxes in zip(results, objects, strict=True)]
            return self._matches(detector, attacked)

        return self._map(matches, range(0, len(self.crops), _ATTACK_BATCH))

    def _matches(self, detector: Detector, images: Sequence[Crop]) -> list[Matches]:
        """Match what the detector finds on each image with its labels."""
        matches = []
        for found, image in zip(detector.predict([image.pixels for image in images]), images, strict=True):
            found = found.relabelled(self._link.to_data)
            matches.append(match(found, image.objects, are_oriented(found, image.objects)))
        return matches

    def _map(self, matches_of: Callable[[T], list[Matches]], items: Iterable[T]) -> float:
        """Compute the matches of all the items on every core, and give their steadied mAP."""
        matches = [each for some in in_lanes(matches_of, items, lane_count(self._device)) for each in some]
        return steadied_map(matches, len(self._link.data_names))


def steadied_map(matches: Sequence[Matches], classes: int) -> float:
    """Give the mAP in which a class with few objects counts for less, or 0 without objects.

    Otherwise one box of a class with three objects would move the figure by more than the guard allows in all.
    """
    objects = np.bincount(np.concatenate([image.objects for image in matches]), minlength=classes)
    if not objects.any():
        return 0.0
    by_class = Ranking(matches, classes).precision()[0].mean(1)
    return float(np.average(np.nan_to_num(by_class), weights=np.minimum(objects, _ENOUGH_OBJECTS)))


def _windows(pixels: Array, boxes: Boxes, imgsz: int, rng: np.random.Generator) -> list[Crop]:
    """Give an image whole, or of a larger scene some random tiles that hold objects."""
    if max(size_of(pixels)) <= imgsz:
        return [Crop(pixels, boxes)]
    occupied = [tile for tile in tiles(size_of(pixels), imgsz) if len(boxes.objects.cropped(tile.window))]
    chosen = [occupied[index] for index in rng.permutation(len(occupied))[:_MAX_TILES]]
    return [Crop(tile.cut(pixels).copy(), boxes.cropped(tile.window)) for tile in chosen]


def _transposed(image: Crop) -> Crop:
    """Mirror an image and its labels about the diagonal."""
    return Crop(np.ascontiguousarray(image.pixels.transpose(1, 0, 2)), image.objects.transformed(_TRANSPOSITION))
