"""Placing outlines in map coordinates on the images that they fall on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from advyolo.core.boxes import Array
from advyolo.datasets.geo import georeference
from advyolo.datasets.geo.features import Outline
from advyolo.datasets.images.image_file import ImageFile

Placed = dict[ImageFile, list[tuple[int, Outline]]]  # for each image, outlines by their number, in its pixels
Extent = tuple[float, float, float, float]  # west, south, east, north
_MAX_CELLS_ACROSS_IMAGE = 64
_SAME_GROUND = 0.04  # the share of an image's side by which the extents of two images of one scene may differ


def touches(outline: Outline, image: ImageFile) -> bool:
    """Tell whether the box around an outline in pixels overlaps the image."""
    xs = outline[0::2]
    ys = outline[1::2]
    width, height = image.size
    return max(xs) > 0 and max(ys) > 0 and min(xs) < width and min(ys) < height


class Atlas:
    """Where images lie on the ground. It holds those that have a geotransform, and is false if none has."""

    def __init__(self, images: Iterable[ImageFile]) -> None:
        by_crs = defaultdict(list)
        for image in images:
            if grid := georeference.map_grid(image):
                crs, to_map = grid
                by_crs[crs or None].append((image, to_map))
        self._indexes = {crs: _GroundIndex(members) for crs, members in by_crs.items()}

    def __bool__(self) -> bool:
        return bool(self._indexes)

    @property
    def is_geographic(self) -> bool:
        """Whether no image has projected coordinates, such as metres."""
        return all(crs is None or crs.is_geographic for crs in self._indexes)

    def place(self, outlines: Sequence[Outline], crs: Any = None) -> Placed:
        """Put outlines on the images that they touch. If they or an image state no CRS, the two share one."""
        placed: Placed = defaultdict(list)
        for image_crs, index in self._indexes.items():
            differs = crs and image_crs and crs != image_crs
            projected = _projected(outlines, crs, image_crs) if differs else outlines
            for row, outline in enumerate(projected):
                for image, pixels in index.place(outline):
                    placed[image].append((row, pixels))
        return placed

    def pairs_on_same_ground(self) -> Iterator[tuple[Path, Path]]:
        """Yield each two images that cover the same ground, in both orders."""
        for index in self._indexes.values():
            yield from index.pairs_on_same_ground()


class _GroundIndex:
    """Images that share a CRS, filed in a grid of square cells, so that an outline finds its images at once."""

    def __init__(self, members: list[tuple[ImageFile, Array]]) -> None:
        self._images = [image for image, _ in members]
        self._to_pixels = [np.linalg.inv(to_map)[:2].ravel().tolist() for _, to_map in members]
        self._extents = [_extent(image, to_map) for image, to_map in members]
        sides = [max(east - west, north - south) for west, south, east, north in self._extents]
        self._cell_side = max(median(sides), max(sides) / _MAX_CELLS_ACROSS_IMAGE)
        self._cells: dict[tuple[float, float], list[int]] = defaultdict(list)
        for member, extent in enumerate(self._extents):
            west, south, east, north = (int(self._cell_of(side)) for side in extent)
            for cell in product(range(west, east + 1), range(south, north + 1)):
                self._cells[cell].append(member)

    def _cell_of(self, coordinate: float) -> float:
        """Return the whole number of a column or row of cells. It stays a float, since a stray value may be huge."""
        return coordinate // self._cell_side

    def place(self, outline: Outline) -> Iterator[tuple[ImageFile, Outline]]:
        """Yield each image that an outline touches, with the outline in its pixels."""
        if not math.isfinite(sum(outline)):  # outside the projection's domain
            return
        xs = outline[0::2]
        ys = outline[1::2]
        columns = {self._cell_of(min(xs)), self._cell_of(max(xs))}
        rows = {self._cell_of(min(ys)), self._cell_of(max(ys))}
        nearby = {member for cell in product(columns, rows) for member in self._cells.get(cell, ())}
        for member in nearby:
            a, b, c, d, e, f = self._to_pixels[member]
            pixels = []
            for x, y in zip(xs, ys, strict=True):
                pixels += [a * x + b * y + c, d * x + e * y + f]
            if touches(pixels, self._images[member]):
                yield self._images[member], pixels

    def pairs_on_same_ground(self) -> Iterator[tuple[Path, Path]]:
        """Yield each two images whose extents nearly agree, in both orders."""
        for member, extent in enumerate(self._extents):
            west, south, east, north = extent
            tolerance = _SAME_GROUND * min(east - west, north - south)
            centre_cell = self._cell_of((west + east) / 2), self._cell_of((south + north) / 2)
            for other in self._cells.get(centre_cell, ()):
                if other != member and math.dist(extent, self._extents[other]) <= tolerance:
                    yield self._images[member].path, self._images[other].path


def _extent(image: ImageFile, to_map: Array) -> Extent:
    """Return the box around an image's corners, in map coordinates."""
    width, height = image.size
    corners = np.array([[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]])
    xs, ys, _ = (to_map @ corners).tolist()
    return min(xs), min(ys), max(xs), max(ys)


def _projected(outlines: Sequence[Outline], from_crs: Any, to_crs: Any) -> list[Outline]:
    """Project outlines to another CRS. One outside its domain becomes infinite."""
    from rasterio import Env, warp
    from rasterio._err import CPLE_BaseError  # rasterio raises this, and gives it no public name

    values = [value for outline in outlines for value in outline]
    xs = values[0::2]
    ys = values[1::2]
    if from_crs.is_geographic and max(map(abs, ys), default=0) > 90:  # these are no latitudes
        return []
    try:
        with Env():
            points = zip(*warp.transform(from_crs, to_crs, xs, ys), strict=True)
    except CPLE_BaseError:  # one point outside the domain fails them all, so halve until it is found
        if len(outlines) == 1:
            return [[math.inf] * len(values)]
        half = len(outlines) // 2
        return _projected(outlines[:half], from_crs, to_crs) + _projected(outlines[half:], from_crs, to_crs)
    projected = []
    for outline in outlines:
        own_points = islice(points, len(outline) // 2)
        projected.append([value for point in own_points for value in point])
    return projected
