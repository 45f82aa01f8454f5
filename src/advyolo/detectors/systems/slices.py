"""How one part of an image reaches the network inside a system."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from advyolo.core.boxes import Array, Boxes, Size, Window
from advyolo.core.pixels import GREY, resize
from advyolo.detectors.base import on_device

_OUTSIDE = -10.0  # a position that lies off every image, where sampling gives the padding


@dataclass(frozen=True, order=True)
class Span:
    """A slice along one axis.

    The image's pixels from `start` to `end` are resized to `length` pixels, and mirrored if `flipped`. They lie
    `margin` pixels into an input of `padded` pixels.
    """

    start: int
    end: int
    length: int
    margin: int
    padded: int
    flipped: bool = False

    @property
    def scale(self) -> float:
        """How many pixels of the input one pixel of the image covers."""
        return self.length / (self.end - self.start)

    @property
    def to_input(self) -> tuple[float, float]:
        """The factor and the offset that take a position in the image to one in the input."""
        if self.flipped:
            return -self.scale, self.margin + self.end * self.scale
        return self.scale, self.margin - self.start * self.scale

    def positions(self) -> Array:
        """For each pixel of the input, the position in the image that bilinear resizing reads."""
        factor, offset = self.to_input
        centres = np.arange(self.padded) + 0.5
        positions = ((centres - offset) / factor).clip(self.start + 0.5, self.end - 0.5)
        is_padding = (centres < self.margin) | (centres > self.margin + self.length)
        return np.where(is_padding, _OUTSIDE, positions)

    def shifted(self, pixels: int) -> "Span":
        """Return the span that lies `pixels` further along the image."""
        return replace(self, start=self.start + pixels, end=self.end + pixels)


@dataclass(frozen=True, order=True)
class Slice:
    """A window on an image, and where it lies in the network's input. The whole image is a slice too."""

    across: Span
    down: Span

    @property
    def window(self) -> Window:
        """The part of the image that the network sees."""
        return self.across.start, self.down.start, self.across.end, self.down.end

    @property
    def input_size(self) -> Size:
        """The size of the network's input, with its padding."""
        return self.across.padded, self.down.padded

    def shifted(self, right: int, down: int) -> "Slice":
        """Return the slice whose window is moved by so many pixels."""
        return Slice(self.across.shifted(right), self.down.shifted(down))

    def touches(self, window: Window) -> bool:
        """Say whether the slice shares a pixel with a window on the same image."""
        left, top, right, bottom = window
        return self.across.start < right and self.across.end > left and self.down.start < bottom and self.down.end > top

    def of_pixels(self, pixels: Array) -> Array:
        """Make the network's input from an 8-bit image that holds the whole window."""
        across = self.across
        down = self.down
        content = resize(pixels[down.start : down.end, across.start : across.end], (across.length, down.length))
        content = content[:: -1 if down.flipped else 1, :: -1 if across.flipped else 1]
        right = across.padded - across.margin - across.length
        bottom = down.padded - down.margin - down.length
        margins = down.margin, bottom, across.margin, right
        return cv2.copyMakeBorder(content, *margins, cv2.BORDER_CONSTANT, value=(GREY,) * 3)

    def of_batch(self, images: Tensor) -> Tensor:
        """Make the network's input from images [B, 3, H, W], differentiably. What lies off the image is grey."""
        height, width = images.shape[2:]
        xs = on_device((2 * self.across.positions() / width - 1).astype(np.float32), images)
        ys = on_device((2 * self.down.positions() / height - 1).astype(np.float32), images)
        grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).expand(len(images), -1, -1, -1)
        is_inside = (xs.abs() < 1) & (ys.abs() < 1)[:, None]
        return torch.where(is_inside, grid_sample(images, grid, padding_mode="border", align_corners=False), GREY)

    def boxes_in_input(self, boxes: Boxes) -> Boxes:
        """Return the boxes that the slice shows, cut to its window, in the input's pixels."""
        left, top, _, _ = self.window
        return boxes.cropped(self.window).shifted(left, top).transformed(self._matrix)

    def boxes_in_image(self, boxes: Boxes) -> Boxes:
        """Take boxes from the input's pixels to the image's, cut to the window."""
        left, top, _, _ = self.window
        return boxes.transformed(cv2.invertAffineTransform(self._matrix)).cropped(self.window, 0).shifted(left, top)

    def corners_in_image(self, corners: Tensor) -> Tensor:
        """Take corners [..., 4] from the input's pixels to the image's, differentiably."""
        edges = []
        for axis, span in enumerate((self.across, self.down)):
            factor, offset = span.to_input
            pair = (corners[..., axis::2] - offset) / factor
            edges.append(pair.flip(-1) if span.flipped else pair)
        return torch.stack(edges, -1).flatten(-2)

    @property
    def _matrix(self) -> Array:
        """The affine map from the image to the input."""
        x_factor, x_offset = self.across.to_input
        y_factor, y_offset = self.down.to_input
        return np.array([[x_factor, 0, x_offset], [0, y_factor, y_offset]])
