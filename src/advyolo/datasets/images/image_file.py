"""Image files as 8-bit RGB pixels."""

import importlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from advyolo.core import limits
from advyolo.core.boxes import Array, Size
from advyolo.core.errors import InputError, first_line, require
from advyolo.core.files import file_digest, write
from advyolo.core.pixels import resize
from advyolo.datasets.choices import HIGH_BYTE, STRETCH, Levels
from advyolo.datasets.discovery import folders
from advyolo.datasets.images import rasters, tiff_tags
from advyolo.datasets.images.orientation import TURNS, UPRIGHT, as_shown, exif_orientation


class _Kind(NamedTuple):
    """A kind of image file: its first bytes, Pillow's plugin if that decodes it, and GDAL's driver if it has one."""

    signature: re.Pattern[bytes]
    plugin: str | None
    driver: str | None


_KINDS = [
    _Kind(re.compile(rb"\xff\xd8"), "Jpeg", "JPEG"),
    _Kind(re.compile(rb"\x89PNG.{20}\x10", re.DOTALL), None, "PNG"),  # Pillow would keep only 8 of its 16 bits
    _Kind(re.compile(rb"\x89PNG"), "Png", "PNG"),
    _Kind(re.compile(rb"BM"), "Bmp", "BMP"),
    _Kind(re.compile(rb"RIFF"), "WebP", None),
    _Kind(re.compile(rb".{4}ftyp(avi[fs]|mif1.*avif)", re.DOTALL), "Avif", None),
    _Kind(re.compile(rb"II[*+]\0|MM\0[*+]"), None, "GTiff"),
    _Kind(re.compile(rb".{4}jP  |\xff\x4f\xff\x51", re.DOTALL), None, "JP2OpenJPEG"),
]
_STRIP_PIXELS = 1 << 24


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on disk, as it is shown: with its orientation tag applied.

    Pillow decodes it if it has a `plugin`. Otherwise it is a *raster*, which rasterio reads with GDAL's `driver`.
    """

    path: Path
    size: Size
    plugin: str | None
    driver: str | None
    orientation: int = UPRIGHT
    bands: tuple[int, ...] | None = None
    dtype: str = "uint8"
    inverted: bool = False  # 0 is white
    levels: Levels = STRETCH
    stamp: tuple[int, ...] = field(default=(), compare=False)  # the file's size and times when it was opened

    @classmethod
    def open(cls, path: Path, bands: tuple[int, ...] | None = None, verify: bool = False) -> "ImageFile":
        """Read an image's header. With `verify`, also decode it, as cheaply as will still show damage."""
        with _as_input_errors(path):
            stamp = _stamp(path)
            _, plugin, driver = _kind_of(path)
            if plugin:
                header, orientation = _pillow_header(path, plugin, verify)
            else:
                header, orientation = _raster_header(path, str(driver))
        width, height = header.size
        size = (height, width) if TURNS[orientation].swaps_axes else (width, height)
        file = cls(path, size, plugin, driver, orientation, bands, header.dtype, header.inverted, stamp=stamp)
        if verify and file.is_raster:
            file.read()
        elif bands and not file.is_raster:
            rasters.band_offsets(path, bands, 3)  # refuse bands that it lacks
        return file

    @property
    def is_raster(self) -> bool:
        """Whether rasterio reads it, and not Pillow."""
        return self.plugin is None

    @property
    def is_16_bit(self) -> bool:
        """Whether its values are unsigned 16-bit integers."""
        return self.dtype == "uint16"

    @property
    def is_stretched(self) -> bool:
        """Whether its 8-bit pixels come from stretching deeper values between their percentiles."""
        return self.dtype != "uint8" and self.levels == STRETCH

    @property
    def adjustments(self) -> tuple[Any, ...]:
        """The settings that decide a raster's pixels besides its bands, for hashing. Empty if all are the defaults."""
        settings = (self.orientation, self.inverted, self.levels)
        return settings if self.is_raster and settings != (UPRIGHT, False, STRETCH) else ()

    def raster(self) -> rasters.Raster:
        """Return what rasterio needs to open the file."""
        return rasters.Raster(self.path, str(self.driver))

    def scaled(self, levels: Levels) -> "ImageFile":
        """Return the same file with another way to bring its values to 8 bits, if it needs one."""
        if self.dtype == "uint8":
            return self
        require(levels != HIGH_BYTE or self.is_16_bit, f"{self.path}: is {self.dtype}, so has no --levels {levels}")
        return replace(self, levels=levels)

    def scaling(self) -> dict[str, Any] | None:
        """Return the bands and ranges by which a raster's values become 8 bits. None for any other image."""
        return rasters.scaling(self.raster(), self.bands, self.levels) if self.is_raster else None

    def digest(self) -> str:
        """Hash the file's bytes."""
        digest = file_digest(self.path)[:16]
        self._check_unchanged()
        return digest

    def read(self) -> Array:
        """Decode the image to pixels [H, W, 3] of uint8."""
        if self.is_raster:
            pixels = as_shown(rasters.read(self.raster(), self.bands, self.levels), self.orientation)
        else:
            pixels = self._decode_with_pillow()
        self._check_unchanged()
        return pixels

    def valid(self, size: Size) -> Array | None:
        """Return which pixels hold data once the image is resized to `size`, or None if all do. The rest are black."""
        valid = rasters.valid_pixels(self.raster(), self.bands) if self.is_raster else None
        if valid is None:
            return None
        valid = as_shown(valid, self.orientation)
        return valid if size == self.size else resize(valid.astype(np.uint8) * 255, size) > 0

    def current_stamp(self) -> tuple[int, ...]:
        """Return the file's size and times, after checking that they are still those with which it was opened."""
        with _as_input_errors(self.path):
            self._check_unchanged()
        return self.stamp

    def verify(self) -> None:
        """Refuse the image if it is damaged."""
        self.open(self.path, self.bands, verify=True)

    def _check_unchanged(self) -> None:
        """Refuse a file that was replaced. Results are cached under its hash, so new pixels must not reach them."""
        require(_stamp(self.path) == self.stamp, f"{self.path}: was changed while it was in use")

    def _decode_with_pillow(self) -> Array:
        """Decode in strips, since converting a large scene at once would hold three copies of it."""
        with _as_input_errors(self.path), _open_with_pillow(self.path, str(self.plugin)) as image:
            if self.orientation != UPRIGHT:
                ImageOps.exif_transpose(image, in_place=True)
            width, height = image.size
            pixels = np.empty((height, width, 3), np.uint8)
            strip_height = max(1, _STRIP_PIXELS // width)
            for top in range(0, height, strip_height):
                bottom = min(top + strip_height, height)
                pixels[top:bottom] = np.asarray(image.crop((0, top, width, bottom)).convert("RGB"))
        return pixels[..., rasters.band_offsets(self.path, self.bands, 3)] if self.bands else pixels


def write_png(path: Path, pixels: Array) -> None:
    """Write a PNG with the fastest compression, since noise leaves little for a better one to find."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_type=zlib.Z_RLE)
    write(path, content.getbuffer())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _kind_of(path: Path) -> _Kind:
    """Tell an image's kind from its first bytes."""
    if not folders.can_decode(path):
        raise InputError(f"{path}: is a kind of image that is not read; convert it to PNG or TIFF")
    with path.open("rb", buffering=0) as file:
        start = file.read(32)
    for kind in _KINDS:
        if kind.signature.match(start):
            return kind
    raise InputError(f"{path}: damaged or not an image (it starts with {start[:12]!r})")


def _pillow_header(path: Path, plugin: str, verify: bool) -> tuple[rasters.Header, int]:
    """Read the header and the orientation tag of an ordinary image. With `verify`, decode it too."""
    with _open_with_pillow(path, plugin) as image:
        header = rasters.Header(image.size, "uint8", inverted=False)
        orientation = exif_orientation(image)
        limits.check(path, image.width * image.height, limits.PIXELS, "pixels")
        if verify:
            image.draft("L", (1, 1))  # a JPEG then decodes in grey, at an eighth of its size
            image.load()
    return header, orientation


def _raster_header(path: Path, driver: str) -> tuple[rasters.Header, int]:
    """Read the header and the orientation tag of a raster."""
    file = rasters.Raster(path, driver)
    if driver == "GTiff":
        header, orientation = tiff_tags.read_header(file)
    else:
        header = rasters.header(file)
        orientation = UPRIGHT
    if driver == "PNG":
        with _open_with_pillow(path, "Png") as image:
            orientation = exif_orientation(image)
    limits.check(path, header.size[0] * header.size[1], limits.PIXELS, "pixels")
    return header, orientation


def _open_with_pillow(path: Path, plugin: str) -> closing[Image.Image]:
    """Open an image so that leaving the block frees its pixels too, which Pillow's own block does not."""
    return closing(_pillow_class(plugin)(path))


@cache
def _pillow_class(plugin: str) -> Any:
    """Return a plugin's class. `Image.open` would apply Pillow's size limit, which is below real scenes and global."""
    return getattr(importlib.import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")


@contextmanager
def _as_input_errors(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{path}: needs a newer Pillow ({first_line(error)})") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        raise InputError(f"{path}: damaged or not an image ({first_line(error)})") from error
