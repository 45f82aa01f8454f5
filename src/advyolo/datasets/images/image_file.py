"""Image files as 8-bit RGB pixels."""

import importlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from advyolo.core import limits
from advyolo.core.boxes import Array, Size
from advyolo.core.errors import InputError, first_line, require
from advyolo.core.files import file_digest, write
from advyolo.core.pixels import resize
from advyolo.datasets.choices import HIGH_BYTE, STRETCH, Levels
from advyolo.datasets.discovery import folders
from advyolo.datasets.images import rasters

T = TypeVar("T")
# For each value of the orientation tag: whether to swap the axes, then to mirror, and to turn upside down.
TURNS = dict(enumerate([(0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 0), (1, 1, 0), (1, 1, 1), (1, 0, 1)], 1))
# By their first bytes: Pillow's reader and GDAL's driver. `Image.open` would apply Pillow's size limit, which is below
# real scenes and is the process's.
_KINDS = {
    rb"\xff\xd8": ("Jpeg", "JPEG"),
    rb"\x89PNG.{20}\x10": (None, "PNG"),  # Pillow would keep only the high byte of 16 bits
    rb"\x89PNG": ("Png", "PNG"),
    rb"BM": ("Bmp", "BMP"),
    rb"RIFF": ("WebP", None),
    rb".{4}ftyp(avi[fs]|mif1.*avif)": ("Avif", None),
    rb"II[*+]\0|MM\0[*+]": (None, "GTiff"),
    rb".{4}jP  |\xff\x4f\xff\x51": (None, "JP2OpenJPEG"),
}
_STRIP_PIXELS = 1 << 24


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on disk, as it is displayed: its orientation tag applied. One without a `plugin` is read by rasterio."""

    path: Path
    size: Size
    plugin: str | None
    driver: str | None
    orientation: int = 1
    bands: tuple[int, ...] | None = None
    dtype: str = "uint8"
    inverted: bool = False
    levels: Levels = STRETCH
    stamp: tuple[int, ...] = field(default=(), compare=False)

    @classmethod
    def open(cls, path: Path, bands: tuple[int, ...] | None = None, verify: bool = False) -> "ImageFile":
        """Read the header. With `verify`, also decode as cheaply as will still show damage."""
        with _as_input_errors(path):
            stamp = _stamp(path)
            (plugin, driver) = _kind(path)
            if plugin:
                with _opened(path, plugin) as image:
                    header = rasters.Header(image.size, "uint8", False)
                    orientation = _orientation(image)
                    limits.check(path, image.width * image.height, limits.PIXELS, "pixels")
                    if verify:
                        image.draft("L", (1, 1))
                        image.load()
            else:
                header = rasters.header(rasters.Raster(path, str(driver)))
                orientation = _raster_orientation(path, driver)
        width, height = header.size
        limits.check(path, width * height, limits.PIXELS, "pixels")
        size = (height, width) if TURNS[orientation][0] else (width, height)
        file = cls(path, size, plugin, driver, orientation, bands, header.dtype, header.inverted, stamp=stamp)
        if verify and file.is_raster:
            file.read()
        elif bands and not file.is_raster:
            rasters.band_offsets(path, bands, 3)
        return file

    @property
    def is_raster(self) -> bool:
        return self.plugin is None

    @property
    def is_16_bit(self) -> bool:
        return self.dtype == "uint16"

    @property
    def is_stretched(self) -> bool:
        return self.dtype != "uint8" and self.levels == STRETCH

    @property
    def adjustments(self) -> tuple[Any, ...]:
        """What decides a raster's pixels, beside its values and bands, where that is not the plain way."""
        unusual = self.is_raster and (self.orientation > 1 or self.inverted or self.levels != STRETCH)
        return (self.orientation, self.inverted, self.levels) if unusual else ()

    def raster(self) -> rasters.Raster:
        return rasters.Raster(self.path, str(self.driver))

    def scaled(self, levels: Levels) -> "ImageFile":
        if self.dtype == "uint8":
            return self
        require(levels != HIGH_BYTE or self.is_16_bit, f"{self.path}: is {self.dtype}, so has no --levels {levels}")
        return replace(self, levels=levels)

    def scaling(self) -> dict[str, Any] | None:
        """How a raster's values become 8 bits."""
        return rasters.scaling(self.raster(), self.bands, self.levels) if self.is_raster else None

    def digest(self) -> str:
        return self._unchanged(file_digest(self.path)[:16])

    def read(self) -> Array:
        """Pixels [H, W, 3] of uint8."""
        if self.is_raster:
            return self._unchanged(self._turned(rasters.read(self.raster(), self.bands, self.levels)))
        return self._unchanged(self._decoded())

    def valid(self, size: Size) -> Array | None:
        """Which pixels hold data once it is resized; None if all do. The others are exactly black."""
        valid = rasters.valid_pixels(self.raster(), self.bands) if self.is_raster else None
        if valid is None:
            return None
        valid = self._turned(valid)
        return valid if size == self.size else resize(valid.astype(np.uint8) * 255, size) > 0

    def current_stamp(self) -> tuple[int, ...]:
        with _as_input_errors(self.path):
            return self._unchanged(self.stamp)

    def verify(self) -> None:
        self.open(self.path, self.bands, verify=True)

    def _unchanged(self, content: T) -> T:
        """Results are kept under the hash of the file that was opened, so another's pixels must not reach them."""
        require(_stamp(self.path) == self.stamp, f"{self.path}: was changed while it was in use")
        return content

    def _turned(self, stored: Array) -> Array:
        swapped, mirrored, upside_down = TURNS[self.orientation]
        shown = stored.swapaxes(0, 1) if swapped else stored
        return np.ascontiguousarray(shown[:: -1 if upside_down else 1, :: -1 if mirrored else 1])

    def _decoded(self) -> Array:
        with _as_input_errors(self.path), _opened(self.path, str(self.plugin)) as image:
            if self.orientation > 1:
                ImageOps.exif_transpose(image, in_place=True)
            width, height = image.size
            pixels = np.empty((height, width, 3), np.uint8)
            # In strips, since converting a large scene at once would hold three copies of it.
            for top in range(0, height, rows := max(1, _STRIP_PIXELS // width)):
                strip = image.crop((0, top, width, min(top + rows, height)))
                pixels[top : top + rows] = np.asarray(strip.convert("RGB"))
        return pixels[..., rasters.band_offsets(self.path, self.bands, 3)] if self.bands else pixels


def write_png(path: Path, pixels: Array) -> None:
    # Noise leaves little for a compressor to search for.
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
    write(path, content.getbuffer())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _kind(path: Path) -> tuple[str | None, str | None]:
    require(folders.is_read(path), f"{path}: is a kind of image that is not read; convert it to PNG or TIFF")
    with path.open("rb") as file:
        start = file.read(32)
    kind = next((kind for magic, kind in _KINDS.items() if re.match(magic, start, re.DOTALL)), None)
    if not kind:
        raise InputError(f"{path}: damaged or not an image (it starts with {start[:12]!r})")
    return kind


def _orientation(image: Image.Image) -> int:
    return _valid(image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None)


def _raster_orientation(path: Path, driver: str | None) -> int:
    """GDAL passes over the tag, which viewers, labelling tools and OpenCV apply."""
    if driver == "PNG":
        with _opened(path, "Png") as image:
            return _orientation(image)
    with path.open("rb") as file:
        start = file.read(16)
        if driver != "GTiff" or start.startswith(b"MM\0+"):  # Pillow lacks that rare kind of BigTIFF
            return 1
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if b"+" in start[:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
        return _valid(tags.get(ExifTags.Base.Orientation))


def _valid(orientation: object) -> int:
    return orientation if isinstance(orientation, int) and orientation in TURNS else 1


def _opened(path: Path, plugin: str) -> closing[Image.Image]:
    """Unlike an image's own exit, closing frees its pixels too."""
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    return closing(getattr(module, f"{plugin}ImageFile")(path))


@contextmanager
def _as_input_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{path}: needs a newer Pillow ({first_line(error)})") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        raise InputError(f"{path}: damaged or not an image ({first_line(error)})") from error
