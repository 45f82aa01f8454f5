"""Placing outlines in map coordinates on the images that they fall on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from statistics import median
from typing import Any

import numpy as np

from advyolo.core.boxes import Array
from advyolo.datasets.geo import georeference
from advyolo.datasets.images.image_file import ImageFile

Outline = list[float]  # x, y, x, y...
Placed = dict[ImageFile, list[tuple[int, Outline]]]  # for each image, outlines by their number, in its pixels
_MOST_CELLS_ACROSS = 64


def touches(outline: Outline, image: ImageFile) -> bool:
    xs = outline[0::2]
    ys = outline[1::2]
    return max(xs) > 0 and max(ys) > 0 and min(xs) < image.size[0] and min(ys) < image.size[1]


class Atlas:
    """Those of the images that have a geotransform, in a grid of cells, so that an outline finds its own at once."""

    def __init__(self, images: Iterable[ImageFile]) -> None:
        by_crs = defaultdict(list)
        for image in images:
            if grid := georeference.map_grid(image):
                by_crs[grid[0] or None].append((image, grid[1]))
        self._sheets = {crs: _Sheet(members) for crs, members in by_crs.items()}

    def __bool__(self) -> bool:
        return bool(self._sheets)

    @property
    def is_geographic(self) -> bool:
        return all(crs is None or crs.is_geographic for crs in self._sheets)

    def place(self, outlines: Sequence[Outline], crs: Any = None) -> Placed:
        """Where the outlines or an image state no CRS, the two are taken to share one."""
        placed: Placed = defaultdict(list)
        for own, sheet in self._sheets.items():
            for index, outline in enumerate(_projected(outlines, crs, own) if crs and own and crs != own else outlines):
                for image, pixels in sheet.place(outline):
                    placed[image].append((index, pixels))
        return placed


class _Sheet:
    """Images that share a CRS."""

    def __init__(self, members: list[tuple[ImageFile, Array]]) -> None:
        self._members = [(image, np.linalg.inv(affine)[:2].ravel().tolist()) for image, affine in members]
        extents = []
        for image, affine in members:
            xs, ys, _ = (affine @ np.transpose([*product((0, image.size[0]), (0, image.size[1]), [1])])).tolist()
            extents.append((min(xs), min(ys), max(xs), max(ys)))
        sides = [max(right - left, top - bottom) for left, bottom, right, top in extents]
        self._side = max(median(sides), max(sides) / _MOST_CELLS_ACROSS)
        self._cells = defaultdict(list)
        for at, extent in enumerate(extents):
            left, bottom, right, top = (int(value // self._side) for value in extent)
            for cell in product(range(left, right + 1), range(bottom, top + 1)):
                self._cells[cell].append(at)

    def place(self, outline: Outline) -> Iterator[tuple[ImageFile, Outline]]:
        xs = outline[0::2]
        ys = outline[1::2]
        if not math.isfinite(sum(outline)):  # outside the projection's domain
            return
        ends = ({min(values) // self._side, max(values) // self._side} for values in (xs, ys))
        for at in {at for cell in product(*ends) for at in self._cells.get(cell, ())}:
            image, (a, b, c, d, e, f) = self._members[at]
            pixels = [value for x, y in zip(xs, ys, strict=True) for value in (a * x + b * y + c, d * x + e * y + f)]
            if touches(pixels, image):
                yield image, pixels


def _projected(outlines: Sequence[Outline], source: Any, target: Any) -> list[Outline]:
    from rasterio import Env, warp
    from rasterio._err import CPLE_BaseError

    values = [value for outline in outlines for value in outline]
    if source.is_geographic and max(map(abs, values[1::2]), default=0) > 90:
        return []
    try:
        with Env():
            points = zip(*warp.transform(source, target, values[0::2], values[1::2]), strict=True)
    except CPLE_BaseError:  # one point outside the target's domain fails them all
        if len(outlines) == 1:
            return [[math.inf] * len(values)]
        half = len(outlines) // 2
        return _projected(outlines[:half], source, target) + _projected(outlines[half:], source, target)
    return [[value for point in islice(points, len(outline) // 2) for value in point] for outline in outlines]
