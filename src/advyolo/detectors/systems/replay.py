"""Running a network on slices of example images, to see whether that gives a system's own detections."""

from collections.abc import Sequence

import numpy as np

from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.classes import ClassLink
from advyolo.core.pixels import size_of
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.base import Detector
from advyolo.detectors.systems.slices import Slice

_EXAMPLES = 2
_MAX_SIDE = 1536  # pixels of an example; enough for several slices, and quick to run
_CORNER = 32  # pixels from an example's top left corner to its first object
_MAX_DETECTIONS = 30  # of the system on one example
_NOISE = 4  # grey levels
_MIN_SHARE = 0.6  # of a system's detections that its own network must give; merging alters some
_MIN_RANKED = 8  # detections, for their order to mean something
_SAME_ORDER = 0.98  # rank correlation
_SAME_BOX = 0.99  # IoU
_SAME_SCORE = 0.01  # log-odds


def examples_of(dataset: Dataset) -> tuple[Array, ...]:
    """Return the images with the most objects, cut to a size that is quick to run.

    Each is rolled so that an object lies at its top left, where every way of slicing has its first slice. Faint
    noise tells apart networks that agree on clean images.
    """
    rng = np.random.default_rng(0)
    examples = []
    for sample in sorted(dataset.samples, key=lambda sample: -len(sample.boxes.objects))[:_EXAMPLES]:
        pixels = sample.image.read()
        corners = sample.boxes.objects.xyxy[:, :2]
        left, top = corners[corners.sum(1).argmin()].astype(int) - _CORNER if len(corners) else (0, 0)
        height, width = np.minimum(pixels.shape[:2], _MAX_SIDE)
        rows = pixels.take(np.arange(top, top + height), 0, mode="wrap")
        rolled = rows.take(np.arange(left, left + width), 1, mode="wrap")
        noise = rng.integers(-_NOISE, _NOISE + 1, rolled.shape, np.int16)
        examples.append((rolled + noise).clip(0, 255).astype(np.uint8))
    return tuple(examples)


class Replay:
    """One example image, with the system's best detections on it as `expected`.

    `link` has the network's classes against the system's.
    """

    def __init__(self, system: Detector, network: Detector, link: ClassLink, pixels: Array) -> None:
        self.system = system
        self.network = network
        self.link = link
        self.pixels = pixels
        self.size = size_of(pixels)
        (self.expected,) = system.predict([pixels], _MAX_DETECTIONS)
        self._cached: dict[tuple[Slice, bool], Boxes] = {}

    def strip(self, side: int) -> "Replay":
        """Return a replay of three copies of the example's top left square, side by side."""
        square = np.take(self.pixels[:side], np.arange(side), 1, mode="wrap")
        return Replay(self.system, self.network, self.link, np.tile(square, (1, 3, 1)))

    def reproduced(self, slices: Sequence[Slice], swaps_colours: bool) -> int:
        """Count the system's detections whose box or score the network also gives on one of these slices.

        Either will do, since a system may merge boxes or calibrate scores.
        """
        found = self._found(slices, swaps_colours)
        same_box = overlaps(self.expected, found) > _SAME_BOX
        return int((same_box | _same_score(self.expected, found)).any(1).sum())

    def confirms(self, slices: Sequence[Slice], swaps_colours: bool) -> bool:
        """Say whether the network, on these slices, is the one that gave the system's detections.

        Most must have the network's scores, or its boxes with scores in the same order, as after calibration.
        """
        found = self._found(slices, swaps_colours)
        if _same_score(self.expected, found).any(1).mean() >= _MIN_SHARE:
            return True
        same_class = self.expected.labels[:, None] == self.link.to_data[found.labels]
        same_box = same_class & (overlaps(self.expected, found) > _SAME_BOX)
        has_box = same_box.any(1)
        if has_box.mean() < _MIN_SHARE or has_box.sum() < _MIN_RANKED:
            return False
        # The expected detections come best first, so their ranks are their places.
        ranks = (-(same_box[has_box] * found.scores).max(1)).argsort().argsort()
        return bool(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] >= _SAME_ORDER)

    def _found(self, slices: Sequence[Slice], swaps_colours: bool) -> Boxes:
        """Return the network's detections on all these slices, in the example's pixels."""
        for part in slices:
            if (part, swaps_colours) not in self._cached:
                pixels = part.of_pixels(self.pixels[..., ::-1] if swaps_colours else self.pixels)
                (found,) = self.network.resized(max(part.input_size)).predict([pixels])
                self._cached[part, swaps_colours] = part.boxes_in_image(found)
        return Boxes.joined([self._cached[part, swaps_colours] for part in slices])


def _same_score(expected: Boxes, found: Boxes) -> Array:
    """Say of each pair of detections whether they are of one object and have one score."""
    gaps = np.abs(_log_odds(expected.scores)[:, None] - _log_odds(found.scores))
    return (overlaps(expected, found) > 0.5) & (gaps < _SAME_SCORE)


def _log_odds(scores: Array) -> Array:
    scores = scores.astype(float).clip(1e-9, 1 - 1e-9)
    return np.log(scores / (1 - scores))
