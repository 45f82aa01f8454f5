"""How much ground a georeferenced image covers."""

import functools
import math
from pathlib import Path

import numpy as np

from advyolo.datasets.dataset import Sample
from advyolo.datasets.geo import georeference
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.scene_tiles import TileImage

_EARTH_CENTRED = "EPSG:4978"  # x, y and z in metres


def metres_per_pixel(sample: Sample) -> float | None:
    """Give the ground sample distance of an image or a tile, or None if it does not lie on a map of the Earth."""
    image = sample.image
    square_metres = _pixel_area(image.scene.image if isinstance(image, TileImage) else image)
    return math.sqrt(square_metres) if square_metres else None


@functools.lru_cache(maxsize=1 << 14)
def square_kilometres(image: ImageFile, _stamp: object) -> float | None:
    """Give the ground under the pixels that hold data, if it is known. A tile counts only its core."""
    if isinstance(image, TileImage):
        pixel_area = _pixel_area(image.scene.image)
        left, top, _, _ = image.tile.window
        core = np.subtract(image.tile.core, (left, top, left, top)).tolist()
    else:
        pixel_area = _pixel_area(image)
        core = [0, 0, *image.size]
    if not pixel_area:
        return None
    left, top, right, bottom = core
    valid = image.valid(image.size)
    pixels = (right - left) * (bottom - top) if valid is None else int(valid[top:bottom, left:right].sum())
    return pixels * pixel_area / 1e6


def _pixel_area(image: ImageFile) -> float | None:
    """Measure the middle pixel on the Earth itself, in square metres, since a map's own units may distort it."""
    if not image.is_raster and not Path(f"{image.path}.aux.xml").exists():
        return None  # an ordinary image can have its CRS nowhere else, and rasterio is slow to import
    crs, to_map = georeference.map_grid(image) or (None, None)
    if not crs or not (crs.is_projected or crs.is_geographic):
        return None
    from rasterio import warp

    column, row = np.divide(image.size, 2)
    xs, ys, _ = to_map @ np.transpose([(column, row, 1), (column + 1, row, 1), (column, row + 1, 1)])
    if crs.is_geographic and np.abs(ys).max() > 90:  # the file states a CRS that its coordinates are not in
        return None
    corner, right, below = np.transpose(warp.transform(crs, _EARTH_CENTRED, xs, ys, np.zeros(3)))
    area = float(np.linalg.norm(np.cross(right - corner, below - corner)))
    return area if math.isfinite(area) else None
