"""IoU and CIoU of tensors, with gradients."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-7


class Overlap(NamedTuple):
    """How two boxes overlap. `across` and `down` are the intersection's sides, negative where there is none."""

    iou: Tensor
    across: Tensor
    down: Tensor


def overlap_of(boxes: Tensor, objects: Tensor) -> Overlap:
    """Compute the IoU of predicted boxes with objects. Both are corners [4, ...] that broadcast."""
    left, top, right, bottom = boxes
    x1, y1, x2, y2 = objects
    across = right.clamp(max=x2) - left.clamp(min=x1)
    down = bottom.clamp(max=y2) - top.clamp(min=y1)
    shared = across.relu() * down.relu()
    area = (right - left).clamp(min=TINY) * (bottom - top).clamp(min=TINY)
    return Overlap(shared / (area + TINY + (x2 - x1) * (y2 - y1) - shared), across, down)


def ciou_of(boxes: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the complete IoU and the plain IoU of predicted boxes with objects, both as corners [4, ...].

    The complete IoU also subtracts terms for the distance between the centres and for the difference in aspect ratio.
    """
    left, top, right, bottom = boxes
    x1, y1, x2, y2 = objects
    iou, across, down = overlap_of(boxes, objects)
    width = (right - left).clamp(min=TINY)
    height = (bottom - top).clamp(min=TINY)
    # The squares of the diagonal of the box around both, and of twice the distance between their centres.
    diagonal = (width + (x2 - x1) - across).square() + (height + (y2 - y1) - down).square() + TINY
    distance = (left + right - (x1 + x2)).square() + (top + bottom - (y1 + y2)).square()
    aspect = (torch.atan2(x2 - x1, y2 - y1) - torch.atan2(width, height)).square() * (4 / math.pi**2)
    with torch.no_grad():
        alpha = aspect / (1 - iou + aspect + TINY)
    return iou - distance / (4 * diagonal) - alpha * aspect, iou
