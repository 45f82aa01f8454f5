"""Where an image lies on the ground, and writing another that lies there too."""

from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Size
from advyolo.core.files import write
from advyolo.core.pixels import size_of
from advyolo.datasets.images import rasters
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.images.orientation import TURNS


def is_georeferenced(image: ImageFile) -> bool:
    """Tell whether a raster holds a CRS, a geotransform, control points or RPCs."""
    if not image.is_raster:
        return False
    with rasters.opened(image.raster()) as raster:
        control_points, _ = raster.gcps
        return bool(raster.crs or control_points or raster.rpcs or not raster.transform.is_identity)


def map_grid(image: ImageFile) -> tuple[Any, Array] | None:
    """Return an image's CRS, if it states one, and the 3×3 affine map from its pixels to map coordinates.

    World files and `.aux.xml` count too. Returns None for an image without a geotransform.
    """
    if not image.driver:
        return None
    with rasters.opened(image.raster(), side_files=True) as raster:
        if raster.transform.is_identity or raster.transform.is_degenerate:
            return None
        stored_to_map = np.reshape(raster.transform[:9], (3, 3))
        return raster.crs, stored_to_map @ _shown_to_stored(raster, image.orientation, image.size)


def write_like(path: Path, pixels: Array, original: ImageFile) -> None:
    """Write a lossless 8-bit GeoTIFF that covers the same ground as `original`, and has its mask."""
    import rasterio

    size = size_of(pixels)
    with rasters.opened(original.raster()) as raster:
        georeference = _georeference(raster, _shown_to_stored(raster, original.orientation, size))
    valid = original.valid(size)
    layout = {"width": size[0], "height": size[1], "count": 3, "dtype": "uint8", "tiled": True, "compress": "deflate"}
    # In memory, since GDAL does not raise when a disk fills up.
    with rasterio.Env(**rasters.GDAL_OPTIONS, GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as file:
        with rasters.without_warnings(rasterio.errors.NotGeoreferencedWarning):
            raster = file.open(driver="GTiff", photometric="RGB", zlevel=1, **layout, **georeference)
        with raster:
            for rows, window in rasters.strips(raster):
                raster.write(pixels[rows].transpose(2, 0, 1), window=window)
            if valid is not None:
                raster.write_mask(valid)
        write(path, memoryview(file.getbuffer()))


def _shown_to_stored(raster: Any, orientation: int, size: Size) -> Array:
    """Return the 3×3 affine map from the pixels of the image as it is shown, at `size`, to those of the file."""
    turn = TURNS[orientation]
    # These rows give the file's x and y from the shown x, y and 1, all as fractions of their image.
    x_row = [-1, 0, 1] if turn.mirrored else [1, 0, 0]
    y_row = [0, -1, 1] if turn.upside_down else [0, 1, 0]
    rows = [y_row, x_row] if turn.swaps_axes else [x_row, y_row]
    return np.diag([raster.width, raster.height, 1]) @ np.array([*rows, [0, 0, 1]]) / (*size, 1)


def _georeference(raster: Any, to_stored: Array) -> dict[str, Any]:
    """Carry a raster's geotransform, control points and RPCs over to a new image, as keywords for rasterio.

    `to_stored` maps the new image's pixels to the raster's.
    """
    from rasterio import Affine
    from rasterio.control import GroundControlPoint

    georeference = {"crs": raster.crs}
    control_points, control_crs = raster.gcps
    from_stored = np.linalg.inv(to_stored)[:2]
    if not raster.transform.is_identity:
        to_map = np.reshape(raster.transform[:6], (2, 3)) @ to_stored
        georeference["transform"] = Affine(*to_map.flat)
    elif control_points:
        moved = []
        for point in control_points:
            column, row = (from_stored @ (point.col, point.row, 1)).tolist()
            moved.append(GroundControlPoint(row, column, point.x, point.y, point.z))
        georeference = {"crs": control_crs or raster.crs, "gcps": moved}
    if raster.rpcs:
        georeference["rpcs"] = _moved_rpcs(raster.rpcs.to_dict(), from_stored)
    return georeference


def _moved_rpcs(stored: dict[str, Any], from_stored: Array) -> Any:
    """Rewrite RPCs for an image that was scaled, flipped or turned by quarters. Their x is `samp`, and y `line`."""
    from rasterio.rpc import RPC

    moved = dict(stored)
    for axis, (x_factor, y_factor, shift) in zip(("samp", "line"), from_stored.tolist(), strict=True):
        stored_axis = "samp" if x_factor else "line"
        factor = x_factor or y_factor
        moved[f"{axis}_num_coeff"] = stored[f"{stored_axis}_num_coeff"]
        moved[f"{axis}_den_coeff"] = stored[f"{stored_axis}_den_coeff"]
        moved[f"{axis}_scale"] = stored[f"{stored_axis}_scale"] * factor
        moved[f"{axis}_off"] = (stored[f"{stored_axis}_off"] + 0.5) * factor + shift - 0.5  # RPCs count from centres
    return RPC(**moved)
