"""Where an image lies in a network's input. Predictions and gradients share it, so that both see the same."""

from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.pixels import GREY, margins, resize
from advyolo.detectors.base import stretched


@dataclass(frozen=True)
class Placement:
    """An image of the `original` size, resized to `size`, and then padded to `padded` around it or after it."""

    original: Size
    size: Size
    padded: Size
    centred: bool = True

    @property
    def _margins(self) -> tuple[int, int, int, int]:
        """The padding on the left, the right, the top and the bottom."""
        left, right, top, bottom = margins(self.size, self.padded)
        return (left, right, top, bottom) if self.centred else (0, left + right, 0, top + bottom)

    def of_pixels(self, pixels: Array) -> Array:
        """Resize an 8-bit image, and pad it with grey."""
        left, right, top, bottom = self._margins
        resized = resize(pixels, self.size)
        return cv2.copyMakeBorder(resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)

    def of_batch(self, images: Tensor) -> Tensor:
        """Resize and pad a batch as `of_pixels` does, but differentiably, and without rounding to grey levels."""
        if self.size != self.original:
            images = interpolate(images, self.size[::-1], mode="bilinear")
        return self.padding(images, GREY)

    def padding(self, images: Tensor, value: float) -> Tensor:
        """Pad a batch that is already resized."""
        return pad(images, self._margins, value=value) if self.padded != self.size else images

    def detections(self, found: Boxes) -> Boxes:
        """Take detections from the input's pixels to the original's."""
        left, _, top, _ = self._margins
        return found.shifted(-left, -top).resized(self.size, self.original).clipped(self.original)

    def corners(self, boxes: Tensor) -> Tensor:
        """Take corners [..., 4] from the input's pixels to the original's, differentiably."""
        if self.original == self.size == self.padded:
            return boxes
        left, _, top, _ = self._margins
        # Edge by edge, so that no constant has to travel to the device.
        edges = [boxes[..., index] - offset for index, offset in enumerate((left, top, left, top))]
        return stretched(torch.stack(edges, -1), self.original[0] / self.size[0], self.original[1] / self.size[1])
