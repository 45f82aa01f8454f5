"""How a detector's output responds to small changes of an image, beside what its gradients predict.

The output is read at a few *watched* detections, in two ways: the sum of their logits, and the sum of the logarithms
of their boxes' areas.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.budget import is_grey
from advyolo.attacks.gradients import LinkedSource, SourceOnBatch
from advyolo.attacks.parts import Batch, Probe
from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.overlap import overlap_of
from advyolo.core.runtime import stop_if_abandoned
from advyolo.detectors.base import Detector, as_batch, on_device
from advyolo.detectors.randomness import seeded

READINGS = ("scores", "boxes")
_MIN_STEPS_ALONG = 2
_RANDOM_DIRECTIONS = 6
_SAME_OBJECT_IOU = 0.5
_MAX_FALL = 3.0  # of a logit; a system that drops its faint detections would otherwise seem to fall without end
_MAX_SCORE = 1 - 1e-7  # the last that float32 tells from 1


class Slopes(NamedTuple):
    """What steps in random directions did to a source's output. Rows are the directions, and columns the `READINGS`.

    With `up` and `down` the readings after a step forth and back, `real` is (up − down) / 2, and `predicted` is the
    gradient's value for that. `roughness` is how (up + down) / 2 differs between the directions, which on a smooth
    output it hardly does.
    """

    predicted: Array
    real: Array
    roughness: Array


@dataclass(frozen=True)
class WatchedImage:
    """An image, with some of the detector's own detections on it, which are labelled with the data's classes."""

    linked: LinkedSource
    pixels: Array
    watched: Boxes
    rng: np.random.Generator

    def share_along_gradient(self, detector: Detector) -> float:
        """Step along the gradient of the scores, and return their real change as a share of the predicted one.

        Only as many values move, chosen at random, as should change each logit by 1: no output is linear for long.
        """
        centre = self.pixels.clip(1, 254).astype(np.int16)  # so that no step is cut short
        source = SourceOnBatch(self.linked, self._batch(centre), zoom=True)
        gradient = self._as_array(source.gradient(_Reading(0), self._batch(centre + self._dither())))
        full_change = float(np.abs(gradient).sum(dtype=np.float64))
        real = 0.0
        predicted = 0.0
        for _ in range(max(_MIN_STEPS_ALONG, self.linked.draws)):
            stop_if_abandoned()
            moves = self.rng.random(gradient.shape) * full_change < len(self.watched)
            step = (np.sign(gradient) * moves).astype(np.int16)
            up, down = detector.predict([(centre + step).astype(np.uint8), (centre - step).astype(np.uint8)])
            real += (self._real_logits(up) - self._real_logits(down)) / 2
            predicted += float((step * gradient).sum())
        return real / predicted if predicted else 0.0

    def random_slopes(self) -> Slopes:
        """Step by one grey level in random directions, and read the source's own output each time.

        This leaves out any defence, whose backward pass is known not to be its derivative. A random source is held to
        one draw, as far as a seed can do that.
        """
        source = self.linked.source
        seed = int(self.rng.integers(2**32))
        with seeded(seed, source.device):
            filtered = source.preprocess(as_batch([self.pixels], source.device))
        centre = filtered[0].permute(1, 2, 0).cpu().numpy().clip(1, 254)
        undefended = SourceOnBatch(replace(self.linked, draws=1), self._batch(centre), zoom=True, defended=False)

        def gradient(reading: int) -> Array:
            with seeded(seed, source.device):
                return self._as_array(undefended.gradient(_Reading(reading), self._batch(centre + self._dither())))

        @torch.no_grad()
        def read(pixels: Array) -> list[float]:
            stop_if_abandoned()
            with seeded(seed, source.device):
                return _readings(undefended.probe(self._batch(pixels))).tolist()

        gradients = np.stack([gradient(reading) for reading in range(len(READINGS))])
        directions = self.rng.choice(np.array([-1, 1], np.float32), (_RANDOM_DIRECTIONS, *self._shape_of_change))
        up = np.array([read(centre + direction) for direction in directions])
        down = np.array([read(centre - direction) for direction in directions])
        middles = (up + down) / 2
        return Slopes(np.einsum("dyxc,ryxc->dr", directions, gradients), (up - down) / 2, middles - middles.mean(0))

    @property
    def _shape_of_change(self) -> tuple[int, int, int]:
        """The image's shape, but with one channel if it is grey, since its channels then change alike."""
        height, width, channels = self.pixels.shape
        return height, width, 1 if is_grey(self.pixels) else channels

    def _dither(self) -> Array:
        """Draw noise under half a grey level. An attack's images lie between levels, where gradients may differ."""
        return self.rng.uniform(-0.49, 0.49, self._shape_of_change)

    def _batch(self, pixels: Array) -> Batch:
        images = as_batch([pixels.astype(np.float32)], self.linked.source.device)
        return Batch(images, [self.watched], [self.rng], self.rng, {})

    def _as_array(self, gradient: Tensor) -> Array:
        """Turn a gradient [1, 3, H, W] into a finite array in the shape of a change."""
        values = gradient[0].nan_to_num(0, 0, 0).permute(1, 2, 0).cpu().numpy()
        return values.sum(2, keepdims=True) if is_grey(self.pixels) else values

    def _real_logits(self, found: Boxes) -> float:
        """Add up the logit of each watched object's best detection among those that the detector `found`."""
        found = found.relabelled(self.linked.link.to_data)
        is_same_class = found.labels[:, None] == self.watched.labels
        is_match = is_same_class & (overlaps(found, self.watched) >= _SAME_OBJECT_IOU)
        scores = (found.scores[:, None] * is_match).max(0, initial=0)
        return float(np.maximum(_logits(scores), _logits(self.watched.scores) - _MAX_FALL).sum())


@dataclass(frozen=True)
class _Reading:
    """One of the `READINGS`, as an objective."""

    index: int

    def __call__(self, probe: Probe) -> Tensor:
        return _readings(probe)[self.index]


def _readings(probe: Probe) -> Tensor:
    """Read the best candidate of each of one image's objects, and return the sums of their logits and log areas."""
    (boxes,), (logits,) = probe.output.candidates
    (watched,) = probe.objects
    ious = overlap_of(boxes.detach().T[..., None], on_device(watched.xyxy.T, boxes)).iou
    right_logits = logits[:, on_device(watched.labels, boxes)]
    best_logits, best = right_logits.masked_fill(ious < _SAME_OBJECT_IOU, -torch.inf).max(0)
    has_candidate = best_logits.isfinite()
    log_sides = (boxes[best, 2:] - boxes[best, :2]).clamp(min=1).log()
    return torch.stack([best_logits[has_candidate].sum(), log_sides[has_candidate].sum()])


def _logits(scores: Array) -> Array:
    scores = scores.astype(float).clip(1 - _MAX_SCORE, _MAX_SCORE)
    return np.log(scores / (1 - scores))
