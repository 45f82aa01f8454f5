"""Every candidate against every object, for a whole batch at once, so that a GPU gets few and large operations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Boxes
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device

PAIRS_AT_ONCE = {"cpu": 1 << 19, "other": 1 << 25}  # what fits a core's cache, and what keeps a GPU busy


class Padded(NamedTuple):
    """Each image's objects, filled up to one length: `xyxy` [B, N, 4], `labels` [B, N], and which are `real`.

    The filling has no area, so it overlaps nothing.
    """

    xyxy: Tensor
    labels: Tensor
    real: Tensor

    @classmethod
    def of(cls, objects: Sequence[Boxes], like: Tensor) -> "Padded":
        counts = np.array([len(boxes) for boxes in objects])
        every = Boxes.joined(objects)
        real = np.arange(max(counts.max(), 1)) < counts[:, None]
        xyxy = np.zeros((*real.shape, 4), np.float32)
        labels = np.zeros(real.shape, np.int64)
        xyxy[real] = every.xyxy
        labels[real] = every.labels
        return cls(*(on_device(array, like) for array in (xyxy, labels, real)))

    @property
    def columns(self) -> Tensor:
        """Corners [4, B, N, 1], to pair with `slices` of candidates."""
        return self.xyxy.permute(2, 0, 1)[..., None]

    def slices(self, boxes: Tensor) -> list[Tensor]:
        """Candidates [B, A, 4] as contiguous corners [4, B, 1, a], which vectorise, in slices that bound the memory."""
        count = max(1, PAIRS_AT_ONCE.get(boxes.device.type, PAIRS_AT_ONCE["other"]) // self.real.numel())
        return [part.contiguous() for part in boxes.detach().permute(2, 0, 1)[:, :, None].split(count, 3)]

    def at(self, nearest: Tensor) -> tuple[Tensor, Tensor]:
        """The corners [B, A, 4] and the label [B, A, 1] of the object that each candidate names."""
        return self.xyxy.gather(1, nearest[..., None].expand(-1, -1, 4)), self.labels.gather(1, nearest)[..., None]


def best_of(ious: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Each slice's highest IoUs and their objects, joined."""
    return torch.cat([iou for iou, _ in ious], 1), torch.cat([index for _, index in ious], 1)


def nearest_objects(boxes: Tensor, objects: Padded) -> tuple[Tensor, Tensor]:
    """For each candidate [B, A], its highest IoU with an object, and that object's index."""
    return best_of([overlap_of(part, objects.columns).iou.max(1) for part in objects.slices(boxes)])
