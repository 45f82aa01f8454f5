"""What an ONNX model's input and output mean."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.detectors.base import on_device, stretched
from advyolo.detectors.suppression import MIN_SCORE, as_boxes, select
from advyolo.networks.upstream import xywh2xyxy

_GRID_STRIDES = ((8, 16, 32), (8, 16, 32, 64))  # of YOLOX's models


@dataclass(frozen=True)
class Layout:
    """How to prepare an image for a model, and how to read what comes back.

    `output` says what each image gives, for C classes and A candidates:

    - `columns` [4 + C + extras, A] and `rows` [A, 4 + C]: a box, and a score for each class
    - `objectness` [A, 5 + C]: a box, its objectness, and the classes' scores
    - `detections` [N, 6 + extras]: a box, a score and a label, after the model's own top-k or NMS

    Boxes are `xywh` about their centre, or `xyxy`. An oriented box's angle is the last of the extras. Boxes in `cells`
    are YOLOX's: an offset from a grid cell, and the logarithm of a size.

    A model may give the parts of its rows as several `outputs`. The second can then hold logits, which may include one
    for the `background`. Rows that are `numbered` are YOLOv7's: an image's index, a box, a label and a score.
    """

    output: Literal["columns", "rows", "objectness", "detections"]
    boxes: Literal["xywh", "xyxy"] = "xywh"
    units: Literal["pixels", "fractions", "cells"] = "pixels"
    resize: Literal["letterbox", "corner", "stretch"] = "letterbox"
    colours: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    outputs: tuple[str, ...] = ()
    scores: Literal["probabilities", "logits", "softmax"] = "probabilities"
    background: Literal["first", "last"] | None = None
    numbered: bool = False
    oriented: bool = False
    suppress: bool = True

    def rows(self, output: Tensor) -> Tensor:
        """Turn an output so that each row is one candidate or detection."""
        return output.mT if self.output == "columns" else output

    def candidates(self, output: Tensor, classes: int, padded: Size) -> tuple[Tensor, Tensor]:
        """Read boxes as `select` takes them, and scores [..., A, C], from any output but `detections`."""
        rows = self.rows(output)
        boxes = self._boxes(rows, padded)
        if self.output == "objectness":
            return boxes, rows[..., 4:5] * rows[..., 5 : 5 + classes]
        first = 5 if self.background == "first" else 4
        return boxes, rows[..., first : first + classes]

    def detections(self, output: Tensor, classes: int, padded: Size, max_detections: int) -> Boxes:
        """Read one image's detections, in the pixels of the model's input."""
        if self.output != "detections":
            return select(*self.candidates(output, classes, padded), max_detections, self.suppress)
        rows = output[output[:, 4] > MIN_SCORE]
        rows = rows[rows[:, 4].argsort(descending=True, stable=True)[:max_detections]]
        return as_boxes(self._boxes(rows, padded), rows[:, 4], rows[:, 5])

    def _boxes(self, rows: Tensor, padded: Size) -> Tensor:
        """Read the boxes of rows as `select` takes them, in the pixels of an input of the size `padded`."""
        boxes = rows[..., :4]
        if self.units == "fractions":
            boxes = stretched(boxes, *padded)
        elif self.units == "cells":
            cells = on_device(grid_cells(padded, boxes.shape[-2]), boxes)
            boxes = torch.cat([boxes[..., :2] + cells[:, :2], boxes[..., 2:].exp()], -1) * cells[:, 2:]
        if self.oriented:
            return torch.cat([boxes, rows[..., -1:]], -1)
        return xywh2xyxy(boxes) if self.boxes == "xywh" else boxes


def grid_cells(padded: Size, count: int) -> Array:
    """List the column, the row and the stride of each of YOLOX's `count` cells; none if no grid has that many."""
    for strides in _GRID_STRIDES:
        levels = []
        for stride in strides:
            rows, columns = np.indices((padded[1] // stride, padded[0] // stride)).reshape(2, -1)
            levels.append(np.column_stack([columns, rows, np.full_like(rows, stride)]))
        if sum(map(len, levels)) == count:
            return np.concatenate(levels).astype(np.float32)
    return np.zeros((0, 3), np.float32)
