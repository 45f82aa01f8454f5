"""Where an image lies on the ground, and writing another that lies there too."""

from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Size
from advyolo.core.files import write
from advyolo.core.pixels import size_of
from advyolo.datasets.images import rasters
from advyolo.datasets.images.image_file import TURNS, ImageFile


def is_georeferenced(image: ImageFile) -> bool:
    if not image.is_raster:
        return False
    with rasters.opened(image.raster()) as raster:
        return bool(raster.crs or raster.gcps[0] or raster.rpcs or not raster.transform.is_identity)


def map_grid(image: ImageFile) -> tuple[Any, Array] | None:
    """The CRS, if it states one, and the 3×3 affine map from its pixels to that. Side files count too."""
    if not image.driver:
        return None
    with rasters.opened(image.raster(), side_files=True) as raster:
        if raster.transform.is_identity or raster.transform.is_degenerate:
            return None
        return raster.crs, np.reshape(raster.transform[:9], (3, 3)) @ _to_stored(raster, image.orientation, image.size)


def write_like(path: Path, pixels: Array, original: ImageFile) -> None:
    """Write a lossless 8-bit GeoTIFF that covers the same ground as `original`, and has its mask."""
    import rasterio

    width, height = size = size_of(pixels)
    with rasters.opened(original.raster()) as raster:
        place = _place(raster, _to_stored(raster, original.orientation, size))
    valid = original.valid(size)
    layout = {"width": width, "height": height, "count": 3, "dtype": "uint8", "tiled": True, "compress": "deflate"}
    # In memory, since GDAL does not raise when a disk fills up.
    with rasterio.Env(**rasters.GDAL, GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as file:
        with rasters.quietly():
            raster = file.open(driver="GTiff", photometric="RGB", zlevel=1, **layout, **place)
        with raster:
            for rows, window in rasters.strips(raster):
                raster.write(pixels[rows].transpose(2, 0, 1), window=window)
            if valid is not None:
                raster.write_mask(valid)
        write(path, memoryview(file.getbuffer()))


def _to_stored(raster: Any, orientation: int, size: Size) -> Array:
    """The affine map from the pixels of the image as displayed, at `size`, to those of the file."""
    swapped, mirrored, upside_down = TURNS[orientation]
    flipped = np.array([[1 - 2 * mirrored, 0, mirrored], [0, 1 - 2 * upside_down, upside_down], [0, 0, 1]])
    return np.diag([raster.width, raster.height, 1]) @ flipped[[swapped, 1 - swapped, 2]] / (*size, 1)


def _place(raster: Any, to_stored: Array) -> dict[str, Any]:
    """The raster's geotransform, control points and RPCs, whichever it has, for other pixels."""
    from rasterio import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.rpc import RPC

    place = {"crs": raster.crs}
    (points, points_crs) = raster.gcps
    to_ours = np.linalg.inv(to_stored)[:2]
    if not raster.transform.is_identity:
        place["transform"] = Affine(*(np.reshape(raster.transform[:6], (2, 3)) @ to_stored).flat)
    elif points:
        moved = [GroundControlPoint(*(to_ours[::-1] @ (p.col, p.row, 1)).tolist(), p.x, p.y, p.z) for p in points]
        place = {"crs": points_crs or raster.crs, "gcps": moved}
    if raster.rpcs:
        stored = raster.rpcs.to_dict()
        ours = dict[str, Any]()
        for axis, (across, down, shift) in zip(("samp", "line"), to_ours.tolist(), strict=True):
            source, factor = ("samp", across) if across else ("line", down)
            ours |= {f"{axis}_{key}": stored[f"{source}_{key}"] for key in ("num_coeff", "den_coeff")}
            ours[f"{axis}_scale"] = stored[f"{source}_scale"] * factor
            ours[f"{axis}_off"] = (stored[f"{source}_off"] + 0.5) * factor + shift - 0.5  # RPCs count from centres
        place["rpcs"] = RPC(**stored | ours)
    return place
