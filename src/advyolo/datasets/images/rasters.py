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
GDAL = {"GDAL_CACHEMAX": 128 << 20, "GDAL_PAM_ENABLED": False}  # and so no side files beside the user's
_SAMPLE_SIDE = 2048
_STRIP = 512
_QUIET = threading.Lock()  # the filters of warnings are the whole process's


class Raster(NamedTuple):
    """Naming GDAL's driver keeps out virtual rasters, which can point at other files or at the network."""

    path: Path
    driver: str


class Header(NamedTuple):
    size: Size
    dtype: str
    inverted: bool


def header(file: Raster) -> Header:
    with opened(file) as raster:
        dtype = raster.dtypes[0]
        require("complex" not in dtype, f"{file.path}: holds complex numbers; save their amplitude as an image")
        return Header((raster.width, raster.height), dtype, _is_inverted(raster))


def band_offsets(path: Path, bands: Sequence[int], count: int) -> list[int]:
    """Zero-based red, green and blue from one or three one-based bands."""
    require(len(bands) in (1, 3), f"--bands takes one band or three, not {len(bands)}")
    require(all(1 <= band <= count for band in bands), f"{path}: has bands 1 to {count}, but --bands is {list(bands)}")
    return [band - 1 for band in bands] * (3 // len(bands))


def scaling(file: Raster, bands: Sequence[int] | None, levels: Levels) -> dict[str, Any]:
    """The bands that become red, green and blue, and the values of each that become 0 and 255."""
    with opened(file) as raster:
        chosen = _chosen(raster, file.path, bands)
        mask = _Mask(raster, chosen)
        ranges = {band: _range(raster, band, levels, mask) for band in set(chosen)}
        return {"bands": chosen, "ranges": [ranges[band][:: -1 if _is_inverted(raster) else 1] for band in chosen]}


def read(file: Raster, bands: Sequence[int] | None, levels: Levels) -> Array:
    """8-bit RGB; no-data is black."""
    scale = scaling(file, bands, levels)
    low, high = np.array(scale["ranges"]).T[..., None, None]
    with opened(file) as raster:
        palette = _palette(raster)
        mask = _Mask(raster, scale["bands"])
        pixels = np.empty((raster.height, raster.width, 3), np.uint8)
        for rows, window in strips(raster):
            values = raster.read(scale["bands"], window=window)
            if palette is not None:
                pixels[rows] = palette.take(values[0], 0, mode="clip")
            elif values.dtype == np.uint8 and scale["ranges"][0] == [0, 255]:
                pixels[rows] = values.transpose(1, 2, 0)
            else:
                stretched = np.nan_to_num(values.clip(np.minimum(low, high), np.maximum(low, high)) - low)
                pixels[rows] = (stretched * (255 / (high - low))).round().transpose(1, 2, 0)
            if mask.exists:
                pixels[rows][~mask.valid(window=window)] = 0
    return pixels


def valid_pixels(file: Raster, bands: Sequence[int] | None) -> Array | None:
    """Which pixels hold data; None where all do."""
    with opened(file) as raster:
        if not (mask := _Mask(raster, _chosen(raster, file.path, bands))).exists:
            return None
        valid = np.empty(raster.shape, bool)
        for rows, window in strips(raster):
            valid[rows] = mask.valid(window=window)
    return None if valid.all() else valid


class _Mask:
    """A pixel holds no data where a mask or an alpha band hides it, all bands have the no-data value, or one is NaN."""

    def __init__(self, raster: Any, bands: list[int]) -> None:
        self._raster = raster
        self._bands = sorted(set(bands))
        self._stored = [flag.name for flag in raster.mask_flag_enums[0]] == ["per_dataset"]
        tagged = [at for at, colour in enumerate(raster.colorinterp, 1) if colour.name == "alpha" and at not in bands]
        self._alpha = next((band for band in tagged if _is_alpha(raster, band)), None)
        self._floats = raster.dtypes[0].startswith("float")
        if raster.dtypes[0] == "uint8":  # whose no-data value is also a real level, so every band is evidence
            self._bands = [band for band in raster.indexes if band != self._alpha]
        self.exists = bool(self._stored or self._alpha or self._floats or raster.nodata is not None)

    def valid(self, **where: Any) -> Array:
        values = self._raster.read(self._bands, **where)
        valid = np.isfinite(values).all(0)
        if self._raster.nodata is not None:
            valid &= (values != self._raster.nodata).any(0)
        if self._stored:
            valid &= self._raster.read_masks(1, **where) > 0
        if self._alpha:
            valid &= self._raster.read(self._alpha, **where) > 0
        return valid


def _is_alpha(raster: Any, band: int) -> bool:
    """GDAL tags any fourth band as alpha by default, near-infrared too. A true one is mostly opaque or clear."""
    values = raster.read(band, out_shape=_sample_shape(raster, 256))
    opaque = np.count_nonzero((values == values.max()) & np.isin(values, (1, 255, 65535)))
    return bool(2 * opaque > np.count_nonzero(values))


def _chosen(raster: Any, path: Path, bands: Sequence[int] | None) -> list[int]:
    colours = [colour.name for colour in raster.colorinterp]
    if not bands and {"red", "green", "blue"} <= set(colours):
        bands = [colours.index(name) + 1 for name in ("red", "green", "blue")]
    bands = bands or ([1, 2, 3] if raster.count >= 3 else [1])
    return [offset + 1 for offset in band_offsets(path, bands, raster.count)]


def _range(raster: Any, band: int, levels: Levels, mask: _Mask) -> list[float]:
    if raster.dtypes[0] == "uint8":
        return [0.0, 2.0 ** int(raster.tags(band, "IMAGE_STRUCTURE").get("NBITS", 8)) - 1]
    if levels != STRETCH:
        return [127.5, 65407.5] if levels == HIGH_BYTE else list(map(float, levels))  # the middles of 0 and 255
    shape = _sample_shape(raster, _SAMPLE_SIDE)
    values = raster.read(band, out_shape=shape)
    if mask.exists:
        values = values[mask.valid(out_shape=shape) & (values != (np.nan if raster.nodata is None else raster.nodata))]
    if not values.size:
        return [0.0, 1.0]
    low, high = np.percentile(values, PERCENTILES)
    if high <= low:  # a nearly flat band
        low = values.min()
        high = values.max()
    return [float(low), float(high) if high > low else float(low) + 1]


def _sample_shape(raster: Any, side: int) -> tuple[int, int]:
    return min(raster.height, side), min(raster.width, side)


def _is_inverted(raster: Any) -> bool:
    return raster.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"


def _palette(raster: Any) -> Array | None:
    if raster.colorinterp[0].name != "palette":
        return None
    return np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)


def strips(raster: Any) -> Iterator[tuple[slice, Any]]:
    for top in range(0, raster.height, _STRIP):
        bottom = min(top + _STRIP, raster.height)
        yield slice(top, bottom), ((top, bottom), (0, raster.width))


@contextmanager
def quietly() -> Iterator[None]:
    """Without rasterio's warning that an image has no place on the ground."""
    from rasterio.errors import NotGeoreferencedWarning

    with _QUIET, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


@contextmanager
def opened(file: Raster, side_files: bool = False) -> Iterator[Any]:
    """With `side_files`, what a GIS keeps in `.aux.xml` counts too."""
    import rasterio  # slow to import, and most datasets never need it

    path = file.path.absolute()

    def own_file(name: str, mode: str = "rb") -> IO[bytes]:
        return (path.parent / (path.stem + "".join(Path(name).suffixes))).open("rb")

    # GDAL takes only names in UTF-8, so Python opens any other for it.
    where = {"fp": path} if readable(str(path)) == str(path) else {"fp": f"image{path.suffix}", "opener": own_file}
    try:
        with rasterio.Env(**GDAL | {"GDAL_PAM_ENABLED": side_files}):
            with quietly():
                raster = rasterio.open(**where, driver=file.driver)
            with raster:
                yield raster
    except rasterio.errors.RasterioError as error:
        raise InputError(f"{file.path}: damaged or not an image ({first_line(error.__cause__ or error)})") from error
