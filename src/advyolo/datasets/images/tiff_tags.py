"""A TIFF file's header, read from its tags. That is many times faster than opening the file with GDAL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from advyolo.datasets.images import rasters
from advyolo.datasets.images.orientation import valid_orientation

_UNSIGNED = 1
_SIGNED = 2
_FLOAT = 3
_DTYPES = {
    (_UNSIGNED, 8): "uint8",
    (_UNSIGNED, 16): "uint16",
    (_SIGNED, 16): "int16",
    (_FLOAT, 32): "float32",
    (_FLOAT, 64): "float64",
}
_MIN_IS_WHITE = 0
_USUAL_COLOURS = (_MIN_IS_WHITE, 1, 2, 3, 6)  # and grey, RGB, a palette and YCbCr


def read_header(file: rasters.Raster) -> tuple[rasters.Header, int]:
    """Return a TIFF's header and its orientation tag, which GDAL passes over but viewers and OpenCV apply.

    For an unusual depth or colour model the header is GDAL's, since that decides how such pixels are decoded.
    """
    tags = _read_tags(file.path)
    width = tags.get(Tag.ImageWidth)
    height = tags.get(Tag.ImageLength)
    colours = tags.get(Tag.PhotometricInterpretation)
    sample_format = tags.get(Tag.SampleFormat, (_UNSIGNED,))[0]
    bits = tags.get(Tag.BitsPerSample, (1,))[0]
    dtype = _DTYPES.get((sample_format, bits))
    has_size = isinstance(width, int) and isinstance(height, int) and width > 0 and height > 0
    if has_size and dtype and colours in _USUAL_COLOURS:
        header = rasters.Header((tags[Tag.ImageWidth], tags[Tag.ImageLength]), dtype, colours == _MIN_IS_WHITE)
    else:
        header = rasters.header(file)
    return header, valid_orientation(tags.get(Tag.Orientation))


def _read_tags(path: Path) -> Mapping[int, Any]:
    """Read the tags of the file's first image. A damaged file lacks some, and GDAL then says what is wrong."""
    with path.open("rb") as file:
        start = file.read(16)
        if start.startswith(b"MM\0+"):  # Pillow cannot read this rare kind of BigTIFF
            return {}
        is_big_tiff = b"+" in start[:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if is_big_tiff else start[:8])
        file.seek(tags.next)
        with rasters.without_warnings(UserWarning):
            tags.load(file)
        return tags
