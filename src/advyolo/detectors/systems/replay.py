"""Running a network on slices of example images, to see whether that gives a system's own detections."""

from collections.abc import Sequence

import numpy as np

from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.pixels import size_of
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.base import Detector
from advyolo.detectors.systems.slices import Slice

REPRODUCED = 0.6  # the share of a system's detections that its own network gives at the least; merging alters some
_EXAMPLES = 2
_MAX_SIDE = 1536  # pixels of an example; enough for several slices, and quick to run
_CORNER = 32  # pixels from an example's top left corner to its first object
_MAX_DETECTIONS = 30  # of the system on one example
_SAME_BOX = 0.99  # IoU
_SAME_SCORE = 0.01  # log-odds


def examples_of(dataset: Dataset) -> tuple[Array, ...]:
    """Return the images with the most objects, cut to a size that is quick to run.

    Each is rolled so that an object lies at its top left, where every way of slicing has its first slice.
    """
    examples = []
    for sample in sorted(dataset.samples, key=lambda sample: -len(sample.boxes.objects))[:_EXAMPLES]:
        pixels = sample.image.read()
        corners = sample.boxes.objects.xyxy[:, :2]
        left, top = corners[corners.sum(1).argmin()].astype(int) - _CORNER if len(corners) else (0, 0)
        height, width = np.minimum(pixels.shape[:2], _MAX_SIDE)
        rows = pixels.take(np.arange(top, top + height), 0, mode="wrap")
        examples.append(rows.take(np.arange(left, left + width), 1, mode="wrap"))
    return tuple(examples)


class Replay:
    """One example image, with the system's best detections on it as `expected`."""

    def __init__(self, system: Detector, network: Detector, pixels: Array) -> None:
        self.system = system
        self.network = network
        self.pixels = pixels
        self.size = size_of(pixels)
        (self.expected,) = system.predict([pixels], _MAX_DETECTIONS)
        self._cached: dict[tuple[Slice, bool], Array] = {}

    def strip(self, side: int) -> "Replay":
        """Return a replay of three copies of the example's top left square, side by side."""
        square = np.take(self.pixels[:side], np.arange(side), 1, mode="wrap")
        return Replay(self.system, self.network, np.tile(square, (1, 3, 1)))

    def reproduced(self, slices: Sequence[Slice], swaps_colours: bool) -> int:
        """Count the system's detections that the network also gives on one of these slices."""
        is_reproduced = np.zeros(len(self.expected), bool)
        for part in slices:
            if (part, swaps_colours) not in self._cached:
                self._cached[part, swaps_colours] = _are_among(self.expected, self._detect(part, swaps_colours))
            is_reproduced |= self._cached[part, swaps_colours]
        return int(is_reproduced.sum())

    def _detect(self, part: Slice, swaps_colours: bool) -> Boxes:
        pixels = part.of_pixels(self.pixels[..., ::-1] if swaps_colours else self.pixels)
        (found,) = self.network.resized(max(part.input_size)).predict([pixels])
        return part.boxes_in_image(found)


def _are_among(expected: Boxes, found: Boxes) -> Array:
    """Say of each expected detection whether its box or its score is among those found.

    Either will do, since a system may merge boxes or calibrate scores.
    """
    ious = overlaps(expected, found)
    score_gaps = np.abs(_log_odds(expected.scores)[:, None] - _log_odds(found.scores))
    return ((ious > _SAME_BOX) | ((ious > 0.5) & (score_gaps < _SAME_SCORE))).any(1)


def _log_odds(scores: Array) -> Array:
    scores = scores.astype(float).clip(1e-9, 1 - 1e-9)
    return np.log(scores / (1 - scores))
