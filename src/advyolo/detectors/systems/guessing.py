"""Inferring a system's slices from its detections, where its network runs out of sight, as in another process.

The usual ways of slicing are tried on example images, and the one that gives most of the system's detections wins.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from advyolo.core.boxes import Size, Window
from advyolo.core.pixels import canvas, fitted, margins
from advyolo.detectors.systems.replay import Replay
from advyolo.detectors.systems.slices import Slice, Span

_SIDES = (128, 160, 192, 256, 320, 384, 400, 416, 480, 500, 512, 600, 640, 768, 800, 960, 1000, 1024, 1280)
_OVERLAPS = (0.2, 0.0, 0.1, 0.15, 0.25, 0.3, 0.5)  # SAHI's default comes first, and so wins a tie
_STRIDE = 32


@dataclass(frozen=True)
class Slicing:
    """A rule for slicing an image of any size, as SAHI does.

    Square windows of `side` pixels share `overlap` of it, and the last of a row ends at the image's edge. Without a
    `side`, the whole image is the one window. Each is resized to a long side of `imgsz`, and padded to a `square` or
    else to the network's stride.
    """

    side: int | None
    imgsz: int
    square: bool = False
    overlap: float = _OVERLAPS[0]

    def slices(self, size: Size) -> list[Slice]:
        """Return the slices of an image of this size, the top left one first."""
        side = self.side or max(size)
        step = side - int(side * self.overlap)
        columns, rows = (_starts(length, side, step) for length in size)
        width, height = (min(length, side) for length in size)
        return [self._letterboxed((left, top, left + width, top + height)) for top, left in product(rows, columns)]

    def _letterboxed(self, window: Window) -> Slice:
        """Place a window in the middle of the network's input, as Ultralytics does."""
        left, top, right, bottom = window
        size = fitted((right - left, bottom - top), self.imgsz)
        padded = canvas((self.imgsz, self.imgsz) if self.square else size, _STRIDE)
        left_margin, _, top_margin, _ = margins(size, padded)
        return Slice(
            Span(left, right, size[0], left_margin, padded[0]), Span(top, bottom, size[1], top_margin, padded[1])
        )


def guess_slicings(replays: Sequence[Replay], imgsz: int, swaps_colours: bool) -> list[Slicing]:
    """Return the rules for the whole image and for its slices that together give most of the system's detections.

    `imgsz` is the network's own input size. Where nothing fits, these are the whole image and slices of that size.
    """

    def reproduced(examples: Sequence[Replay], *rules: Slicing, limit: int | None = None) -> int:
        """Count the detections that the first `limit` slices of each rule give."""
        total = 0
        for replay in examples:
            slices = [part for rule in rules for part in rule.slices(replay.size)[:limit]]
            total += replay.reproduced(slices, swaps_colours)
        return total

    wholes = [Slicing(None, size, square) for size in (imgsz, 2 * imgsz) for square in (False, True)]
    whole = max(wholes, key=lambda rule: reproduced(replays, rule))
    if reproduced(replays, whole) == sum(len(replay.expected) for replay in replays):
        return [whole]

    # The first slice does not depend on the overlap, so it settles the side at the cost of one pass for each.
    longest = max(max(replay.size) for replay in replays)
    sides = [imgsz, *(side for side in _SIDES if side < longest)]
    grids = [Slicing(side, size, whole.square) for side in sides for size in dict.fromkeys((imgsz, side))]
    grid = max(grids, key=lambda rule: reproduced(replays, whole, rule, limit=1))

    # The overlap shows only in an image that is more than two slices wide.
    strips = [replays[0].strip(grid.side or imgsz)]
    overlapping = [replace(grid, overlap=overlap) for overlap in _OVERLAPS]
    return [whole, max(overlapping, key=lambda rule: reproduced(strips, rule))]


def _starts(length: int, side: int, step: int) -> list[int]:
    """Where the windows along one axis begin."""
    last = max(0, length - side)
    return [min(index * step, last) for index in range(math.ceil(last / step) + 1)]
