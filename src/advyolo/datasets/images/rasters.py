"""GeoTIFF and other deep or many-band rasters, through rasterio."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from advyolo.core.boxes import Array, Size
from advyolo.core.errors import InputError, first_line, require
from advyolo.datasets.choices import HIGH_BYTE, STRETCH, Levels
from advyolo.datasets.discovery.folders import readable

PERCENTILES = (2, 98)
GDAL_OPTIONS = {"GDAL_CACHEMAX": 128 << 20, "GDAL_PAM_ENABLED": False}  # so GDAL writes no side files beside the user's
_HIGH_BYTE_RANGE = (127.5, 65407.5)  # the middles of the 16-bit values whose high byte is 0, and 255
_STRETCH_SAMPLE_SIDE = 2048
_ALPHA_SAMPLE_SIDE = 256
_STRIP_ROWS = 512
_WARNING_FILTERS = threading.Lock()  # they belong to the whole process


class Raster(NamedTuple):
    """A file with GDAL's driver for it. Naming that keeps out virtual rasters, which can point at files or URLs."""

    path: Path
    driver: str


class Header(NamedTuple):
    """What an image says of itself before it is decoded. In one that is `inverted`, 0 is white."""

    size: Size
    dtype: str
    inverted: bool


def header(file: Raster) -> Header:
    """Read a raster's header."""
    with opened(file) as raster:
        dtype = raster.dtypes[0]
        require("complex" not in dtype, f"{file.path}: holds complex numbers; save their amplitude as an image")
        return Header((raster.width, raster.height), dtype, _is_inverted(raster))


def band_offsets(path: Path, bands: Sequence[int], count: int) -> list[int]:
    """Turn one or three band numbers, which count from 1, into the offsets of red, green and blue among `count`."""
    require(len(bands) in (1, 3), f"--bands takes one band or three, not {len(bands)}")
    require(all(1 <= band <= count for band in bands), f"{path}: has bands 1 to {count}, but --bands is {list(bands)}")
    offsets = [band - 1 for band in bands]
    return offsets if len(offsets) == 3 else offsets * 3


def scaling(file: Raster, bands: Sequence[int] | None, levels: Levels) -> dict[str, Any]:
    """Return the `bands` that become red, green and blue, and their `ranges`: the values that become 0 and 255."""
    with opened(file) as raster:
        rgb_bands = _rgb_bands(raster, file.path, bands)
        mask = _Mask(raster, rgb_bands)
        ranges = {band: _value_range(raster, band, levels, mask) for band in set(rgb_bands)}
        if _is_inverted(raster):
            ranges = {band: [high, low] for band, (low, high) in ranges.items()}
        return {"bands": rgb_bands, "ranges": [list(ranges[band]) for band in rgb_bands]}


def read(file: Raster, bands: Sequence[int] | None, levels: Levels) -> Array:
    """Decode a raster to 8-bit RGB [H, W, 3]. Pixels without data are black."""
    scale = scaling(file, bands, levels)
    with opened(file) as raster:
        palette = _palette(raster)
        mask = _Mask(raster, scale["bands"])
        pixels = np.empty((raster.height, raster.width, 3), np.uint8)
        for rows, window in strips(raster):
            values = raster.read(scale["bands"], window=window)
            if palette is None:
                pixels[rows] = _to_8_bits(values, scale["ranges"]).transpose(1, 2, 0)
            else:
                pixels[rows] = palette.take(values[0], 0, mode="clip")
            if mask.exists:
                pixels[rows][~mask.valid(window=window)] = 0
    return pixels


def valid_pixels(file: Raster, bands: Sequence[int] | None) -> Array | None:
    """Return which pixels [H, W] hold data, or None if all do."""
    with opened(file) as raster:
        mask = _Mask(raster, _rgb_bands(raster, file.path, bands))
        if not mask.exists:
            return None
        valid = np.empty(raster.shape, bool)
        for rows, window in strips(raster):
            valid[rows] = mask.valid(window=window)
    return None if valid.all() else valid


def strips(raster: Any) -> Iterator[tuple[slice, Any]]:
    """Cut a raster into strips of whole rows. Yields each as a slice of rows and as rasterio's window."""
    for top in range(0, raster.height, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, raster.height)
        yield slice(top, bottom), ((top, bottom), (0, raster.width))


@contextmanager
def without_warnings(category: type[Warning]) -> Iterator[None]:
    """Silence one kind of warning for a short block."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def opened(file: Raster, side_files: bool = False) -> Iterator[Any]:
    """Open a raster with rasterio. With `side_files`, what a GIS keeps in `.aux.xml` counts too."""
    import rasterio  # slow to import, and most datasets never need it

    try:
        with rasterio.Env(**GDAL_OPTIONS | {"GDAL_PAM_ENABLED": side_files}):
            with without_warnings(rasterio.errors.NotGeoreferencedWarning):
                raster = rasterio.open(**_open_arguments(file.path.absolute()), driver=file.driver)
            with raster:
                yield raster
    except rasterio.errors.RasterioError as error:
        raise InputError(f"{file.path}: damaged or not an image ({first_line(error.__cause__ or error)})") from error


def _open_arguments(path: Path) -> dict[str, Any]:
    """Tell rasterio where a file is. GDAL takes only names in UTF-8, so Python opens any other for it, by an alias."""
    if readable(str(path)) == str(path):
        return {"fp": path}

    def open_real_file(alias: str, mode: str = "rb") -> IO[bytes]:
        return (path.parent / (path.stem + "".join(Path(alias).suffixes))).open("rb")

    return {"fp": f"image{path.suffix}", "opener": open_real_file}


class _Mask:
    """Tells which pixels of an open raster hold data.

    A pixel has none where a mask or an alpha band hides it, all bands have the no-data value, or one is NaN.
    """

    def __init__(self, raster: Any, bands: list[int]) -> None:
        self._raster = raster
        self._has_stored_mask = [flag.name for flag in raster.mask_flag_enums[0]] == ["per_dataset"]
        self._alpha_band = _alpha_band(raster, bands)
        if raster.dtypes[0] == "uint8":  # its no-data value is also a real level, so every band is evidence
            self._bands = [band for band in raster.indexes if band != self._alpha_band]
        else:
            self._bands = sorted(set(bands))
        may_hold_nan = raster.dtypes[0].startswith("float")
        self.exists = bool(self._has_stored_mask or self._alpha_band or may_hold_nan or raster.nodata is not None)

    def valid(self, **region: Any) -> Array:
        """Return which pixels hold data, in rasterio's `window` or at its `out_shape`."""
        values = self._raster.read(self._bands, **region)
        valid = np.isfinite(values).all(0)
        if self._raster.nodata is not None:
            valid &= (values != self._raster.nodata).any(0)
        if self._has_stored_mask:
            valid &= self._raster.read_masks(1, **region) > 0
        if self._alpha_band:
            valid &= self._raster.read(self._alpha_band, **region) > 0
        return valid


def _alpha_band(raster: Any, colour_bands: list[int]) -> int | None:
    """Find the alpha band. GDAL tags any fourth band so, even infrared, but a true one is mostly opaque or clear."""
    for band, colour in enumerate(raster.colorinterp, 1):
        if colour.name == "alpha" and band not in colour_bands:
            values = raster.read(band, out_shape=_sample_shape(raster, _ALPHA_SAMPLE_SIDE))
            opaque = np.count_nonzero((values == values.max()) & np.isin(values, (1, 255, 65535)))
            if 2 * opaque > np.count_nonzero(values):
                return band
    return None


def _rgb_bands(raster: Any, path: Path, bands: Sequence[int] | None) -> list[int]:
    """Choose three band numbers: those given, else those marked red, green and blue, else the first three or one."""
    if not bands:
        colours = [colour.name for colour in raster.colorinterp]
        if {"red", "green", "blue"} <= set(colours):
            bands = [colours.index(name) + 1 for name in ("red", "green", "blue")]
        else:
            bands = [1, 2, 3] if raster.count >= 3 else [1]
    return [offset + 1 for offset in band_offsets(path, bands, raster.count)]


def _value_range(raster: Any, band: int, levels: Levels, mask: _Mask) -> list[float]:
    """Return the values of a band that become 0 and 255."""
    if raster.dtypes[0] == "uint8":
        bits = int(raster.tags(band, "IMAGE_STRUCTURE").get("NBITS", 8))
        return [0.0, 2.0**bits - 1]
    if levels == STRETCH:
        return _percentile_range(raster, band, mask)
    return list(map(float, _HIGH_BYTE_RANGE if levels == HIGH_BYTE else levels))


def _percentile_range(raster: Any, band: int, mask: _Mask) -> list[float]:
    """Return the `PERCENTILES` of a sample of a band's data, widened if they are equal."""
    shape = _sample_shape(raster, _STRETCH_SAMPLE_SIDE)
    values = raster.read(band, out_shape=shape)
    if mask.exists:
        values = values[mask.valid(out_shape=shape)]
    if raster.nodata is not None:
        values = values[values != raster.nodata]
    if not values.size:
        return [0.0, 1.0]
    low, high = np.percentile(values, PERCENTILES)
    if high <= low:  # a nearly flat band
        low = values.min()
        high = values.max()
    return [float(low), float(high) if high > low else float(low) + 1]


def _to_8_bits(values: Array, ranges: list[list[float]]) -> Array:
    """Map each band of values [3, H, W] linearly, so that the ends of its range become 0 and 255."""
    if values.dtype == np.uint8 and ranges[0] == [0, 255]:
        return values
    black, white = np.array(ranges).T[..., None, None]
    clipped = values.clip(np.minimum(black, white), np.maximum(black, white))
    return (np.nan_to_num(clipped - black) * (255 / (white - black))).round()


def _sample_shape(raster: Any, side: int) -> tuple[int, int]:
    return min(raster.height, side), min(raster.width, side)


def _is_inverted(raster: Any) -> bool:
    return raster.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"


def _palette(raster: Any) -> Array | None:
    if raster.colorinterp[0].name != "palette":
        return None
    return np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)
