"""How an ONNX model takes an image, and what its outputs mean."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Boxes, Size
from advyolo.core.pixels import canvas
from advyolo.detectors.base import LUMA, by_channel, stretched
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import LEAST_SCORE, as_boxes, select
from advyolo.networks.upstream import xywh2xyxy


@dataclass(frozen=True)
class Layout:
    """`output` says what each image gives, for C classes and A candidates:

    - `columns` [4 + C + extras, A] and `rows` [A, 4 + C]: a box, and a score for each class
    - `objectness` [A, 5 + C]: a box, its objectness, and the classes' scores
    - `detections` [N, 6 + extras]: a box, a score and a label, after the model's own top-k or NMS

    Boxes are `xywh` about their centre or `xyxy`; an oriented one's angle is the last of the extras. A model may
    give its rows in several `outputs`; the second can then hold logits, and a softmax's last is the background.
    """

    output: Literal["columns", "rows", "objectness", "detections"]
    boxes: Literal["xywh", "xyxy"] = "xywh"
    units: Literal["pixels", "fractions"] = "pixels"
    resize: Literal["letterbox", "corner", "stretch"] = "letterbox"
    colours: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    outputs: tuple[str, ...] = ()
    scores: Literal["probabilities", "logits", "softmax"] = "probabilities"
    oriented: bool = False
    suppress: bool = True

    def candidates(self, output: Tensor, classes: int, padded: Size) -> tuple[Tensor, Tensor]:
        """Boxes as `select` takes them, and scores [B, A, C], of any output but `detections`."""
        rows = output.mT if self.output == "columns" else output
        if self.output == "objectness":
            return self._boxes(rows, padded), rows[..., 4:5] * rows[..., 5 : 5 + classes]
        return self._boxes(rows, padded), rows[..., 4 : 4 + classes]

    def detections(self, output: Tensor, classes: int, padded: Size, most: int) -> Boxes:
        """Of one image, in the input's pixels."""
        if self.output != "detections":
            return select(*self.candidates(output, classes, padded), most, self.suppress)
        rows = output[output[:, 4] > LEAST_SCORE]
        rows = rows[rows[:, 4].argsort(descending=True, stable=True)[:most]]
        return as_boxes(self._boxes(rows, padded), rows[:, 4], rows[:, 5])

    def _boxes(self, rows: Tensor, padded: Size) -> Tensor:
        boxes = stretched(rows, *padded) if self.units == "fractions" else rows[..., :4]
        if self.oriented:
            return torch.cat([boxes, rows[..., -1:]], -1)
        return xywh2xyxy(boxes) if self.boxes == "xywh" else boxes

    def fits(self, output: Tensor, classes: int, extras: int) -> bool:
        """Whether what one image gave can be read so: by its shape, and by where scores, labels and boxes lie."""
        rows = output.T if self.output == "columns" else output
        width = {"detections": 6, "objectness": 5 + classes}.get(self.output, 4 + classes)
        if rows.shape[1] != width + extras:
            return False
        scores = rows[:, 4 : 5 if self.output == "detections" else width]
        found = rows[(scores > 0).any(1)]  # NMS fills its rows up with zeros
        labelled = self.output != "detections" or torch.isin(found[:, 5], torch.arange(classes)).all()
        scaled = not len(found) or (found[:, :4].abs().max() <= 2) == (self.units == "fractions")
        return bool(((scores > -1e-3) & (scores < 1.001)).all() and labelled and scaled)


@dataclass(frozen=True)
class Entry:
    """A model's input. `size` is fixed unless there is a `stride`; `batch` is None if any will do.

    An image is padded to the whole `size` if it would otherwise have under `least_area` pixels.
    """

    name: str
    dtype: np.dtype
    size: Size
    stride: int | None
    batch: int | None
    channels: int
    channels_last: bool
    least_area: int = 0

    def placement(self, original: Size, layout: Layout) -> Placement:
        if layout.resize == "stretch":
            return Placement(original, self.size, self.size)
        scale = min(self.size[0] / original[0], self.size[1] / original[1])
        size = max(1, round(original[0] * scale)), max(1, round(original[1] * scale))
        padded = canvas(size, self.stride) if self.stride else self.size
        if self.stride and padded[0] * padded[1] < self.least_area:
            padded = canvas(self.size, self.stride)
        return Placement(original, size, padded, layout.resize == "letterbox")

    def values(self, images: Tensor, layout: Layout) -> Tensor:
        """From placed RGB images [B, 3, H, W] in grey levels."""
        if self.channels == 1:
            images = (images * by_channel(LUMA, images)).sum(1, keepdim=True)
        elif layout.colours == "bgr":
            images = images.flip(1)
        if any(layout.mean):
            images = images - by_channel(layout.mean, images)
        images = images / (layout.std[0] if len(layout.std) == 1 else by_channel(layout.std, images))
        return images.permute(0, 2, 3, 1) if self.channels_last else images

    def batches(self, values: Tensor) -> list[Tensor]:
        """In parts that the model takes. The last may be filled up with repeats."""
        if self.batch is None:
            return [values]
        return [
            torch.cat([part, *[part[-1:].detach()] * (self.batch - len(part))]) if len(part) < self.batch else part
            for part in values.split(self.batch)
        ]
