"""How much an attack has left of a source's own detections, object by object."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.pairs import Padded, nearest_objects
from advyolo.attacks.parts import Probe
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device, size_of_batch

_LEAST_IOU = 0.5  # of a hit
_NMS_IOU = 0.7
_FALSE_COST = 0.3  # of a sure false detection, against a sure and exact hit
_OUTRANKED = 0.05  # an object is lost once its score is this share of a false one's in its class


class Left(NamedTuple):
    """About what each image adds to mAP: in `total` [B], and by the object `around` each pixel [B, 1, H, W]."""

    total: Tensor
    around: Tensor
    lost: Tensor


@torch.no_grad()
def judge(probe: Probe) -> Left:
    """An object is worth the IoU thresholds that it passes, by its score, less the false detections around it."""
    boxes, logits = probe.output.candidates
    objects = Padded.of(probe.objects, boxes)
    scores = logits.sigmoid()
    overlap, nearest = nearest_objects(boxes, objects)
    labels = objects.at(nearest)[1]
    right = scores.gather(2, labels)[..., 0]

    def best(values: Tensor) -> Tensor:
        return values.new_zeros(objects.real.shape).scatter_reduce_(1, nearest, values, "amax")

    # As NMS would: an object's best candidate, and then the best that it does not suppress.
    standing = torch.ones_like(right, dtype=torch.bool)
    passed = torch.tensor(0.0)
    worth = torch.tensor(0.0)
    hits = []
    for _ in range(2):
        contenders = right * (standing & (overlap > _LEAST_IOU))
        hits.append(best(contenders))
        chosen = (contenders > 0) & (contenders == hits[-1].gather(1, nearest))
        passes = (2 * best(overlap * chosen) - 0.9).clamp(0, 1).maximum(passed)
        worth = worth + hits[-1].sqrt() * (passes - passed)
        passed = passes
        if len(hits) == 1:
            corners = boxes.permute(2, 0, 1)
            winners = torch.stack([best(side * chosen).gather(1, nearest) for side in corners])
            standing = overlap_of(corners, winners).iou < _NMS_IOU
    false = scores.scatter(2, labels, (right * standing)[..., None])
    counted = on_device(probe.counted, boxes)
    surest = false.amax(1)
    outranked = (hits[0] <= _OUTRANKED * surest.gather(1, objects.labels)).all(1)
    # False detections also outrank other images' objects, so nearly every class should have had its own.
    surest = surest.index_select(1, counted)
    lost = outranked & (surest.quantile(0.15, 1) >= surest.amax(1) / 2)

    width, height = size = size_of_batch(probe.view.images)
    owners = on_device(np.stack([_owners(each, size) for each in probe.objects]), boxes).flatten(1)
    xs, ys = ((boxes[..., :2] + boxes[..., 2:]) / 2).nan_to_num().long().unbind(2)
    beside = owners.gather(1, ys.clamp(0, height - 1) * width + xs.clamp(0, width - 1))
    false = false.index_select(2, counted)
    worst = false.new_zeros(*worth.shape, false.shape[2])
    worth -= _FALSE_COST * worst.scatter_reduce_(1, beside[..., None].expand_as(false), false, "amax").square().sum(2)
    return Left(worth.sum(1), worth.gather(1, owners).view(-1, 1, height, width), lost)


def _owners(objects: Boxes, size: Size) -> Array:
    """For each pixel, the smallest object that covers it, or else the nearest."""
    covered = np.full(size[::-1], -1)
    for index in np.argsort(-objects.areas):
        left, top, right, bottom = objects.xyxy[index].clip(0).astype(int)
        covered[top : bottom + 1, left : right + 1] = index
    if covered.max() < 0:
        return np.zeros_like(covered)
    free = (covered < 0).view(np.uint8)
    _, places = cv2.distanceTransformWithLabels(free, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return covered[covered >= 0][places.astype(int) - 1]
