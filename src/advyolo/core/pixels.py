"""The geometry of pixels: resizing, padding to a network's grid exactly as Ultralytics does, and tiles."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from advyolo.core.boxes import Array, Boxes, Size, Window

GREY = 114  # what detectors pad with
_OVERLAP = 0.25


def fitted(size: Size, long_side: float) -> Size:
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def size_of(pixels: Array) -> Size:
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Array, size: Size) -> Array:
    """Bilinear without antialiasing, as detectors resize their input."""
    return pixels if size_of(pixels) == size else cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def canvas(size: Size, stride: int) -> Size:
    return -(-size[0] // stride) * stride, -(-size[1] // stride) * stride


def margins(size: Size, padded: Size) -> tuple[int, int, int, int]:
    """Left, right, top and bottom padding that centres an image."""
    across = padded[0] - size[0]
    down = padded[1] - size[1]
    return across // 2, across - across // 2, down // 2, down - down // 2


def letterboxed(pixels: Array, size: Size, padded: Size) -> Array:
    left, right, top, bottom = margins(size, padded)
    return cv2.copyMakeBorder(resize(pixels, size), top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def unletterboxed(boxes: Boxes, pixels: Array, size: Size, padded: Size) -> Boxes:
    """Detections on `letterboxed(pixels, size, padded)`, in the coordinates of `pixels`."""
    left, _, top, _ = margins(size, padded)
    return boxes.shifted(-left, -top).resized(size, size_of(pixels)).clipped(size_of(pixels))


@dataclass(frozen=True)
class Tile:
    """A window on a scene. The cores of all tiles cover the scene once; tiles of one `phase` are not neighbours."""

    window: Window
    core: Window
    phase: int

    def cut(self, pixels: Array) -> Array:
        left, top, right, bottom = self.window
        return pixels[top:bottom, left:right]


def tiles(size: Size, side: int) -> list[Tile]:
    columns, rows = (list(enumerate(_spans(length, side))) for length in size)
    return [
        Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3]), 2 * (row % 2) + column % 2)
        for (row, y), (column, x) in product(rows, columns)
    ]


def _spans(length: int, side: int) -> list[tuple[int, int, int, int]]:
    """The start and end of each window along one axis, and of its core."""
    count = max(1, math.ceil((length - side) / (side * (1 - _OVERLAP))) + 1)
    starts = np.linspace(0, max(0, length - side), count).round().astype(int).tolist()
    borders = [0, *((starts[i] + side + starts[i + 1]) // 2 for i in range(count - 1)), length]
    return [(start, min(start + side, length), borders[i], borders[i + 1]) for i, start in enumerate(starts)]


def through_jpeg(pixels: Array, quality: int) -> Array:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
