"""IoU and CIoU of tensors, with gradients."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-7


class Overlap(NamedTuple):
    """`across` and `down` are the sides of the intersection, and negative where there is none."""

    iou: Tensor
    across: Tensor
    down: Tensor


def overlap_of(boxes: Tensor, objects: Tensor) -> Overlap:
    """Of corners [4, ...] that broadcast."""
    (left, top, right, bottom) = boxes
    (x1, y1, x2, y2) = objects
    across = right.clamp(max=x2) - left.clamp(min=x1)
    down = bottom.clamp(max=y2) - top.clamp(min=y1)
    shared = across.relu() * down.relu()
    area = (right - left).clamp(min=TINY) * (bottom - top).clamp(min=TINY)
    return Overlap(shared / (area + TINY + (x2 - x1) * (y2 - y1) - shared), across, down)


def ciou_of(boxes: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """CIoU and IoU of corners [4, ...] that broadcast."""
    (left, top, right, bottom) = boxes
    (x1, y1, x2, y2) = objects
    iou, across, down = overlap_of(boxes, objects)
    width = (right - left).clamp(min=TINY)
    height = (bottom - top).clamp(min=TINY)
    diagonal = (width + (x2 - x1) - across).square() + (height + (y2 - y1) - down).square() + TINY
    distance = (left + right - (x1 + x2)).square() + (top + bottom - (y1 + y2)).square()
    aspect = (torch.atan2(x2 - x1, y2 - y1) - torch.atan2(width, height)).square() * (4 / math.pi**2)
    with torch.no_grad():
        alpha = aspect / (1 - iou + aspect + TINY)
    return iou - distance / (4 * diagonal) - alpha * aspect, iou
