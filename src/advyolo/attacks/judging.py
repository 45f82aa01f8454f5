"""How much an attack has left of a source's own detections, object by object."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.pairs import Assignment
from advyolo.attacks.parts import Probe
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device, size_of_batch

_HIT_IOU = 0.5
_NMS_IOU = 0.7
_FALSE_COST = 0.3  # of a sure false detection, against a sure and exact hit
_OUTRANKED = 0.05  # an object is lost once its score is this share of a false one's in its class


class Remaining(NamedTuple):
    """About what each image still adds to mAP.

    `total` [B] is for the whole image, and `around` [B, 1, H, W] for the object that each pixel belongs to.
    `lost` [B] says that an attack has nothing more to gain on the image.
    """

    total: Tensor
    around: Tensor
    lost: Tensor


class _Hit(NamedTuple):
    """For each object [B, N], the `score` of its best candidate and the share of mAP's IoU thresholds that it `passes`.

    `chosen` [B, A] marks those candidates.
    """

    score: Tensor
    passes: Tensor
    chosen: Tensor


@torch.no_grad()
def judge(probe: Probe) -> Remaining:
    """Value each object by the IoU thresholds that it passes and by its score, less the false detections around it."""
    boxes, logits = probe.output.candidates
    assigned = Assignment.of(boxes, probe.objects)
    scores = logits.sigmoid()
    right_scores = assigned.in_right_class(scores)

    # As after NMS, an object has its best candidate, and then the best of those that this one does not suppress.
    first = _best_hit(assigned, right_scores)
    unsuppressed_scores = right_scores * _is_unsuppressed(boxes, assigned, first.chosen)
    second = _best_hit(assigned, unsuppressed_scores)
    further_passes = (second.passes - first.passes).clamp(min=0)
    worth = first.score.sqrt() * first.passes + second.score.sqrt() * further_passes

    false_scores = scores.scatter(2, assigned.labels, unsuppressed_scores[..., None])
    counted = on_device(probe.counted, boxes)
    lost = _is_lost(first.score, false_scores, assigned.objects.labels, counted)

    size = size_of_batch(probe.view.images)
    owners = on_device(np.stack([_owners(objects, size) for objects in probe.objects]), boxes)
    surest_false = _surest_around(boxes, false_scores.index_select(2, counted), owners, worth.shape[1])
    worth -= _FALSE_COST * surest_false.square().sum(2)
    around = worth.gather(1, owners.flatten(1)).view_as(owners)
    return Remaining(worth.sum(1), around[:, None], lost)


def _best_hit(assigned: Assignment, scores: Tensor) -> _Hit:
    """Find each object's best-scoring candidate among those that overlap it enough to be a hit."""
    contenders = scores * (assigned.iou > _HIT_IOU)
    best = assigned.max_by_object(contenders)
    chosen = (contenders > 0) & (contenders == assigned.to_candidates(best))
    # The thresholds run from 0.5 to 0.95, so an IoU of 0.5 passes a tenth of them.
    passes = (2 * assigned.max_by_object(assigned.iou * chosen) - 0.9).clamp(0, 1)
    return _Hit(best, passes, chosen)


def _is_unsuppressed(boxes: Tensor, assigned: Assignment, chosen: Tensor) -> Tensor:
    """Say for each candidate whether NMS would keep it beside the `chosen` candidate of its object."""
    corners = boxes.permute(2, 0, 1)
    winners = torch.stack([assigned.to_candidates(assigned.max_by_object(side * chosen)) for side in corners])
    return overlap_of(corners, winners).iou < _NMS_IOU


def _is_lost(hit_scores: Tensor, false_scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Say for each image whether false detections far outrank all its objects, and stand in nearly every class.

    The second matters because false detections also outrank the objects of other images.
    """
    surest = false_scores.amax(1)
    all_outranked = (hit_scores <= _OUTRANKED * surest.gather(1, labels)).all(1)
    surest = surest.index_select(1, counted)
    in_nearly_every_class = surest.quantile(0.15, 1) >= surest.amax(1) / 2
    return all_outranked & in_nearly_every_class


def _surest_around(boxes: Tensor, scores: Tensor, owners: Tensor, object_count: int) -> Tensor:
    """Return for each object and class [B, N, C] the best score of the candidates centred on that object's pixels."""
    height, width = owners.shape[1:]
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    columns, rows = centres.nan_to_num().long().unbind(2)
    pixels = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    owner = owners.flatten(1).gather(1, pixels)
    surest = scores.new_zeros(len(scores), object_count, scores.shape[2])
    return surest.scatter_reduce_(1, owner[..., None].expand_as(scores), scores, "amax")


def _owners(objects: Boxes, size: Size) -> Array:
    """Return for each pixel the index of the smallest object that covers it, or else of the nearest."""
    covered = np.full(size[::-1], -1)
    for index in np.argsort(-objects.areas):
        left, top, right, bottom = objects.xyxy[index].clip(0).astype(int)
        covered[top : bottom + 1, left : right + 1] = index
    if covered.max() < 0:
        return np.zeros_like(covered)
    free = (covered < 0).view(np.uint8)
    # OpenCV numbers the covered pixels from 1, in reading order, and gives each pixel the number of the nearest.
    _, nearest = cv2.distanceTransformWithLabels(free, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return covered[covered >= 0][nearest.astype(int) - 1]
