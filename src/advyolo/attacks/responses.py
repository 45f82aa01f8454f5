"""How a detector's real output responds to small changes of an image, beside what its source's gradients predict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.budget import is_grey
from advyolo.attacks.gradients import LinkedSource, SourceOnBatch
from advyolo.attacks.parts import Batch, Probe
from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import Detector, as_batch, on_device

SCORES = 0  # the places of the two readings of an output: the watched objects' logits,
BOXES = 1  # and the logarithms of their boxes' areas
_STEP = 2  # grey levels
_RANDOM_DIRECTIONS = 6
_SAME_OBJECT_IOU = 0.5
_MIN_SCORE = 1e-3  # what an object scores if it is not detected at all
_MAX_SCORE = 1 - 1e-7  # the last that float32 tells from 1


class Responses(NamedTuple):
    """What steps from one image did to its readings.

    `along_gradient` is the real change of the scores under a step along their gradient, as a share of the predicted
    one. The other fields have a row for each random direction, and a column for each reading. With `up` and `down`
    the readings after a step forth and back, `slope` is (up − down) / 2, and `predicted` is the gradient's value for
    it. `roughness` is how (up + down) / 2 differs between the directions, which on a smooth output it hardly does.
    """

    along_gradient: float
    predicted: Array
    slope: Array
    roughness: Array


def measure_responses(
    detector: Detector, member: LinkedSource, pixels: Array, watched: Boxes, rng: np.random.Generator
) -> Responses:
    """Step from an image along its gradient and in random directions, and read the detector's real output each time.

    `watched` are some of its detections on that image, labelled with the data's classes.
    """
    channels = 1 if is_grey(pixels) else 3
    centre = pixels.clip(_STEP, 255 - _STEP).astype(np.int16)  # so that no step is cut short
    gradients = _gradients(member, centre, watched, channels, rng)
    step, predicted_change = _step_along(gradients[SCORES], len(watched), rng)
    directions = rng.choice(np.int16([-_STEP, _STEP]), (_RANDOM_DIRECTIONS, *centre.shape[:2], channels))

    def read(images: list[Array]) -> Array:
        found = detector.predict([image.astype(np.uint8) for image in images])
        return np.array([_real_readings(each.relabelled(member.link.to_data), watched) for each in found])

    up = read([centre + change for change in (step, *directions)])
    down = read([centre - change for change in (step, *directions)])
    slopes = (up - down) / 2
    middles = (up[1:] + down[1:]) / 2
    return Responses(
        along_gradient=slopes[0, SCORES] / predicted_change if predicted_change else 0.0,
        predicted=np.einsum("dyxc,ryxc->dr", directions, gradients),
        slope=slopes[1:],
        roughness=middles - middles.mean(0),
    )


@dataclass(frozen=True)
class _SourceReading:
    """An objective that is one `reading`, taken from the source's candidates as `_real_readings` takes it."""

    reading: int

    def __call__(self, probe: Probe) -> Tensor:
        (boxes,), (logits,) = probe.output.candidates
        (watched,) = probe.objects
        ious = overlap_of(boxes.detach().T[..., None], on_device(watched.xyxy.T, boxes)).iou
        right_logits = logits[:, on_device(watched.labels, boxes)]
        best_logits, best = right_logits.masked_fill(ious < _SAME_OBJECT_IOU, -torch.inf).max(0)
        if self.reading == SCORES:
            return best_logits[best_logits.isfinite()].sum()
        sides = boxes[best, 2:] - boxes[best, :2]
        return sides.clamp(min=1).log()[best_logits.isfinite()].sum()


def _real_readings(found: Boxes, watched: Boxes) -> Array:
    """Add up the logit, and the logarithm of the area, of each watched object's best detection."""
    is_match = (overlaps(found, watched) >= _SAME_OBJECT_IOU) & (found.labels[:, None] == watched.labels)
    readings = np.zeros(2)
    for index, matches in enumerate(is_match.T):
        score = _MIN_SCORE
        sides = watched.sides[index]
        if matches.any():
            best = (found.scores * matches).argmax()
            score = min(float(found.scores[best]), _MAX_SCORE)
            sides = found.sides[best]
        readings[SCORES] += np.log(score / (1 - score))
        readings[BOXES] += np.log(sides.clip(min=1)).sum()
    return readings


def _gradients(member: LinkedSource, pixels: Array, watched: Boxes, channels: int, rng: np.random.Generator) -> Array:
    """Return the gradients [2, H, W, channels] of both readings, as an attack would get them.

    An attack's images lie between whole grey levels, where a gradient may be another, so these are taken there too.
    """
    dither = rng.uniform(-0.49, 0.49, (*pixels.shape[:2], channels))
    images = as_batch([(pixels + dither).astype(np.float32)], member.source.device)
    batch = Batch(images, [watched], [rng], rng, {})
    source = SourceOnBatch(member, batch, zoom=True)
    gradients = torch.cat([source.gradient(_SourceReading(reading), batch) for reading in (SCORES, BOXES)])
    if channels == 1:
        gradients = gradients.sum(1, keepdim=True)
    return gradients.nan_to_num(0, 0, 0).permute(0, 2, 3, 1).cpu().numpy()


def _step_along(gradient: Array, wanted_change: float, rng: np.random.Generator) -> tuple[Array, float]:
    """Return a step along the gradient's sign, and the change that the gradient predicts for it.

    Only as many values move, at random, as should give the `wanted_change`: no output is linear over a long step.
    """
    full_change = _STEP * float(np.abs(gradient).sum(dtype=np.float64))
    moves = rng.random(gradient.shape) * full_change < wanted_change
    step = (_STEP * np.sign(gradient) * moves).astype(np.int16)
    return step, float((step * gradient).sum())
