"""Reading what an Ultralytics model's own forward pass returns, whether it is a network or an export."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from advyolo.core.boxes import Size
from advyolo.detectors.base import LUMA, NEVER_DETECTED, by_channel, stretched
from advyolo.networks import upstream

_SMALLEST_SCORE = 1e-13  # whose logit is that of a class that is never detected
_LARGEST_SCORE = 1 - 1e-7  # in float32, a larger one would round to 1


class Arrangement(Enum):
    """How each image's boxes and scores are laid out."""

    COLUMNS = auto()  # [4 + classes + more, A]: a box about its centre, each class's score, and at last any angle
    DETECTIONS = auto()  # [N, 6 + more], after a top-k or NMS: a box, a score, a label, and at last any angle
    QUERIES = auto()  # [N, 4 + classes]: a box about its centre, and each class's score


@dataclass(frozen=True)
class HeadOutput:
    """The form of a model's output. RT-DETR gives its boxes `in_fractions` of the input, and YOLO in pixels."""

    arrangement: Arrangement
    classes: int
    oriented: bool
    in_fractions: bool

    @classmethod
    def recognised(cls, example: Any, classes: int, task: str) -> "HeadOutput":
        """Work out the form from one output, by its shape and its values. It is a ValueError if none fits."""
        batch = _main_tensor(example)
        if not isinstance(batch, Tensor) or batch.ndim != 3:
            raise ValueError("its output is not boxes and scores")
        output = batch[0].float()
        oriented = task == "obb"
        in_fractions = _are_fractions(output[:, :4]) and bool(output[:, :4].any())

        def has_length(length: int, expected: int) -> bool:
            if task in ("segment", "pose"):  # whose masks or keypoints follow
                return length >= expected
            return length == expected + oriented

        rows, columns = output.shape
        if has_length(columns, 6) and _are_fractions(output[:, 4]) and _are_labels(output[:, 5], classes):
            return cls(Arrangement.DETECTIONS, classes, oriented, in_fractions)
        if has_length(columns, 4 + classes) and in_fractions and _are_fractions(output[:, 4:]):
            return cls(Arrangement.QUERIES, classes, oriented, in_fractions)
        if has_length(rows, 4 + classes) and _are_fractions(output[4 : 4 + classes]):
            return cls(Arrangement.COLUMNS, classes, oriented, in_fractions=False)
        raise ValueError(f"its output, of shape {list(batch.shape)}, is not boxes and scores for {classes} classes")

    @property
    def needs_nms(self) -> bool:
        """Whether an object has many boxes."""
        return self.arrangement is Arrangement.COLUMNS

    def decode(self, output: Any, size: Size) -> tuple[Tensor, Tensor]:
        """Return boxes as `select` takes them, in the pixels of an input of this size, and logits [B, A, C]."""
        rows = _main_tensor(output).float()
        if self.arrangement is Arrangement.COLUMNS:
            rows = rows.mT
        return self._boxes(rows, size), self._logits(rows)

    def _boxes(self, rows: Tensor, size: Size) -> Tensor:
        """Return each row's corners, or its centre, sides and angle."""
        boxes = rows[..., :4]
        if self.oriented:
            return torch.cat([boxes, rows[..., -1:]], -1)
        if self.in_fractions:
            return stretched(upstream.xywh2xyxy(boxes), *size)
        return boxes if self.arrangement is Arrangement.DETECTIONS else upstream.xywh2xyxy(boxes)

    def _logits(self, rows: Tensor) -> Tensor:
        """Return a logit for each row and class. A detection has a real one only for its own label."""
        if self.arrangement is not Arrangement.DETECTIONS:
            return _logit(rows[..., 4 : 4 + self.classes])
        is_label = rows[..., 5:6] == torch.arange(self.classes, device=rows.device)
        return torch.where(is_label, _logit(rows[..., 4:5]), NEVER_DETECTED)


def as_grey(images: Tensor) -> Tensor:
    """Turn RGB images [B, 3, H, W] into the one channel that Ultralytics gives a grey model."""
    return (images * by_channel(LUMA, images)).sum(1, keepdim=True).to(images.dtype)


def _main_tensor(output: Any) -> Any:
    """Unwrap the boxes and scores, which come first. Masks or the head's raw maps may follow."""
    while isinstance(output, list | tuple) and output:
        output = output[0]
    return output


def _are_fractions(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _are_labels(values: Tensor, classes: int) -> bool:
    return bool(((values == values.round()) & (values >= 0) & (values < classes)).all())


def _logit(scores: Tensor) -> Tensor:
    return scores.clamp(_SMALLEST_SCORE, _LARGEST_SCORE).logit()
