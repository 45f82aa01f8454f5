"""Every candidate against every object, for a whole batch at once, so that a GPU gets few and large operations.

In the shapes here, B counts the images, A the candidates, N the objects and C the classes.
"""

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
        """Pad each image's objects, and put them on the device of `like`."""
        counts = np.array([len(boxes) for boxes in objects])
        joined = Boxes.joined(objects)
        real = np.arange(max(counts.max(), 1)) < counts[:, None]
        xyxy = np.zeros((*real.shape, 4), np.float32)
        labels = np.zeros(real.shape, np.int64)
        xyxy[real] = joined.xyxy
        labels[real] = joined.labels
        return cls(on_device(xyxy, like), on_device(labels, like), on_device(real, like))

    @property
    def columns(self) -> Tensor:
        """The corners as [4, B, N, 1], which broadcasts against the `slices` of candidates."""
        return self.xyxy.permute(2, 0, 1)[..., None]

    def slices(self, boxes: Tensor) -> list[Tensor]:
        """Cut candidates [B, A, 4] into contiguous corners [4, B, 1, a], few enough that their pairs fit in memory."""
        max_pairs = PAIRS_AT_ONCE.get(boxes.device.type, PAIRS_AT_ONCE["other"])
        length = max(1, max_pairs // self.real.numel())
        corners = boxes.detach().permute(2, 0, 1)[:, :, None]
        return [part.contiguous() for part in corners.split(length, 3)]


class Assignment(NamedTuple):
    """For each candidate [B, A], the index of the object that it overlaps most, `nearest`, and that `iou`.

    The IoU has no gradient.
    """

    objects: Padded
    iou: Tensor
    nearest: Tensor

    @classmethod
    def of(cls, boxes: Tensor, objects: Sequence[Boxes]) -> "Assignment":
        """Assign candidates [B, A, 4] to each image's objects."""
        padded = Padded.of(objects, boxes)
        best = [overlap_of(part, padded.columns).iou.max(1) for part in padded.slices(boxes)]
        return cls.joined(padded, best)

    @classmethod
    def joined(cls, objects: Padded, slices: Sequence[tuple[Tensor, Tensor]]) -> "Assignment":
        """Join the highest IoUs and their objects' indices, which were found for slices of the candidates."""
        ious, indices = zip(*slices, strict=True)
        return cls(objects, torch.cat(ious, 1), torch.cat(indices, 1))

    @property
    def xyxy(self) -> Tensor:
        """The corners [B, A, 4] of each candidate's object."""
        return self.objects.xyxy.gather(1, self.nearest[..., None].expand(-1, -1, 4))

    @property
    def labels(self) -> Tensor:
        """The label [B, A, 1] of each candidate's object."""
        return self.to_candidates(self.objects.labels)[..., None]

    def in_right_class(self, values: Tensor) -> Tensor:
        """Pick from values [B, A, C] each candidate's in the class of its object."""
        return values.gather(2, self.labels)[..., 0]

    def to_candidates(self, values: Tensor) -> Tensor:
        """Give each candidate [B, A] the value [B, N] of its object."""
        return values.gather(1, self.nearest)

    def sum_by_object(self, values: Tensor) -> Tensor:
        """Add up the values [B, A] of each object's candidates, into [B, N]."""
        return values.new_zeros(self.objects.real.shape).scatter_add(1, self.nearest, values)

    def max_by_object(self, values: Tensor, floor: float = 0) -> Tensor:
        """Take the largest of the values [B, A] of each object's candidates, and at least `floor`, into [B, N]."""
        return values.new_full(self.objects.real.shape, floor).scatter_reduce(1, self.nearest, values, "amax")
