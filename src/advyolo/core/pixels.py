"""The geometry of pixels: resizing, padding to a network's grid exactly as Ultralytics does, and tiles."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from advyolo.core.boxes import Array, Boxes, Size, Window

GREY = 114  # what detectors pad with
_OVERLAP = 0.25  # the least share of its side that a tile has in common with the next


def fitted(size: Size, long_side: float) -> Size:
    """Scale a size so that its long side has this length."""
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def size_of(pixels: Array) -> Size:
    """Give the width and the height of an image [H, W, ...]."""
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Array, size: Size) -> Array:
    """Resize an image as detectors resize their input: bilinearly, without antialiasing."""
    return pixels if size_of(pixels) == size else cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def canvas(size: Size, stride: int) -> Size:
    """Round a size up to multiples of a network's stride."""
    width, height = size
    return math.ceil(width / stride) * stride, math.ceil(height / stride) * stride


def margins(size: Size, padded: Size) -> tuple[int, int, int, int]:
    """Give the left, right, top and bottom padding that centres an image of `size` on a canvas of `padded`."""
    across = padded[0] - size[0]
    down = padded[1] - size[1]
    return across // 2, across - across // 2, down // 2, down - down // 2


def letterboxed(pixels: Array, size: Size, padded: Size) -> Array:
    """Resize an image to `size`, and centre it on a grey canvas of the size `padded`."""
    left, right, top, bottom = margins(size, padded)
    return cv2.copyMakeBorder(resize(pixels, size), top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def unletterboxed(boxes: Boxes, pixels: Array, size: Size, padded: Size) -> Boxes:
    """Bring detections on `letterboxed(pixels, size, padded)` back to the coordinates of `pixels`."""
    left, _, top, _ = margins(size, padded)
    return boxes.shifted(-left, -top).resized(size, size_of(pixels)).clipped(size_of(pixels))


@dataclass(frozen=True)
class Tile:
    """A window on a scene.

    Windows overlap, but the `core`s of all tiles cover the scene exactly once. `phase` is 0 to 3, and neighbouring
    tiles never share one.
    """

    window: Window
    core: Window
    phase: int

    def cut(self, pixels: Array) -> Array:
        """Return this tile's part of a scene's pixels, as a view."""
        left, top, right, bottom = self.window
        return pixels[top:bottom, left:right]


class _Span(NamedTuple):
    """Where a tile's window and its core start and end along one axis."""

    start: int
    end: int
    core_start: int
    core_end: int


def tiles(size: Size, side: int) -> list[Tile]:
    """Cover a scene with overlapping square tiles, row by row."""
    width, height = size
    found = []
    for row, y in enumerate(_spans(height, side)):
        for column, x in enumerate(_spans(width, side)):
            window = (x.start, y.start, x.end, y.end)
            core = (x.core_start, y.core_start, x.core_end, y.core_end)
            found.append(Tile(window, core, phase=2 * (row % 2) + column % 2))
    return found


def _spans(length: int, side: int) -> list[_Span]:
    """Spread windows evenly along one axis. Their cores meet in the middle of each overlap."""
    longest_step = side * (1 - _OVERLAP)
    count = max(1, math.ceil((length - side) / longest_step) + 1)
    starts = np.linspace(0, max(0, length - side), count).round().astype(int).tolist()
    middles = [(start + side + next_start) // 2 for start, next_start in pairwise(starts)]
    cores = pairwise([0, *middles, length])
    return [_Span(start, min(start + side, length), *core) for start, core in zip(starts, cores, strict=True)]


def through_jpeg(pixels: Array, quality: int) -> Array:
    """Compress an RGB image as JPEG at this quality, and decode it again."""
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
