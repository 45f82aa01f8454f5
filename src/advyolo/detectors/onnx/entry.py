"""An ONNX model's image input: its size and type, and how an image is put into it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advyolo.core import limits
from advyolo.core.boxes import Size
from advyolo.core.errors import require
from advyolo.core.parsing import whole
from advyolo.core.pixels import canvas
from advyolo.detectors.base import LUMA, by_channel
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.placement import Placement
from advyolo.detectors.sidecars import OTHERWISE, as_list

SIZE_INPUT = "orig_target_sizes"  # the width and height that RT-DETR and its kin scale their boxes to
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_MAX_SIDE = 16_384


@dataclass(frozen=True)
class Entry:
    """A model's image input. `size` is fixed unless there is a `stride`, and `batch` is None if any will do.

    An image is padded to the whole `size` if it would otherwise have under `min_area` pixels.
    """

    name: str
    dtype: np.dtype
    size: Size
    stride: int | None
    batch: int | None
    channels: int
    channels_last: bool
    min_area: int = 0

    def placement(self, original: Size, layout: Layout) -> Placement:
        """Work out where an image of this size lies in the input."""
        if layout.resize == "stretch":
            return Placement(original, self.size, self.size)
        scale = min(self.size[0] / original[0], self.size[1] / original[1])
        size = max(1, round(original[0] * scale)), max(1, round(original[1] * scale))
        padded = canvas(size, self.stride) if self.stride else self.size
        if self.stride and padded[0] * padded[1] < self.min_area:
            padded = canvas(self.size, self.stride)
        return Placement(original, size, padded, centred=layout.resize == "letterbox")

    def values(self, images: Tensor, layout: Layout) -> Tensor:
        """Turn placed RGB images [B, 3, H, W], in grey levels, into the numbers that the model takes."""
        if self.channels == 1:
            images = (images * by_channel(LUMA, images)).sum(1, keepdim=True)
        elif layout.colours == "bgr":
            images = images.flip(1)
        if any(layout.mean):
            images = images - by_channel(layout.mean, images)
        images = images / (layout.std[0] if len(layout.std) == 1 else by_channel(layout.std, images))
        return images.permute(0, 2, 3, 1) if self.channels_last else images

    def batches(self, values: Tensor) -> list[Tensor]:
        """Split values into batches that the model takes. The last is filled up with repeats if it is short."""
        if self.batch is None:
            return [values]
        *whole_batches, last = values.split(self.batch)
        repeats = [last[-1:].detach()] * (self.batch - len(last))
        return [*whole_batches, torch.cat([last, *repeats]) if repeats else last]


def read_entry(path: Path, session: Any, settings: dict[str, Any]) -> Entry:
    """Describe a session's image input. Where its size is dynamic, `settings` give the `imgsz` and the `stride`."""
    inputs = [each for each in session.get_inputs() if each.name != SIZE_INPUT]
    require(
        len(inputs) == 1 and len(inputs[0].shape) == 4,
        f"{path}: should take one input, a batch of images, but takes {[each.name for each in inputs]}; {OTHERWISE}",
    )
    (image,) = inputs
    require(image.type in _TYPES, f"{path}: takes a {image.type}; images are float32, float16 or uint8")
    batch, *shape = (side if isinstance(side, int) and side > 0 else None for side in image.shape)
    channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
    channels, height, width = shape[2:] + shape[:2] if channels_last else shape
    require(channels in (1, 3, None), f"{path}: takes {channels} channels; only RGB and grey models are supported")
    stride = None
    if not (height and width):
        require("imgsz" in settings, f"{path}: takes any size; state 'imgsz: ' in {path.stem}.layout")
        sides = [whole(side) for side in as_list(settings["imgsz"])]
        if not (height or width):
            stride = whole(settings.get("stride", 32))
        height = height or sides[0]
        width = width or sides[-1]
        require(
            min(height, width) > 0 and (stride is None or stride > 0), f"{path}: its imgsz and stride should be above 0"
        )
    limits.check(path, max(height, width, stride or 1), _MAX_SIDE, "pixels a side")
    return Entry(image.name, np.dtype(_TYPES[image.type]), (width, height), stride, batch, channels or 3, channels_last)
