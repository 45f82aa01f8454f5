"""The orientation tag, which says how to turn stored pixels to show them upright."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from advyolo.core.boxes import Array


class Turn(NamedTuple):
    """What to do to stored pixels, in this order."""

    swaps_axes: bool = False
    mirrored: bool = False
    upside_down: bool = False


UPRIGHT = 1
TURNS = {
    UPRIGHT: Turn(),
    2: Turn(mirrored=True),
    3: Turn(mirrored=True, upside_down=True),
    4: Turn(upside_down=True),
    5: Turn(swaps_axes=True),
    6: Turn(swaps_axes=True, mirrored=True),
    7: Turn(swaps_axes=True, mirrored=True, upside_down=True),
    8: Turn(swaps_axes=True, upside_down=True),
}


def as_shown(stored: Array, orientation: int) -> Array:
    """Turn an array of stored pixels [H, W, ...] as the tag says."""
    turn = TURNS[orientation]
    shown = stored.swapaxes(0, 1) if turn.swaps_axes else stored
    if turn.mirrored:
        shown = shown[:, ::-1]
    if turn.upside_down:
        shown = shown[::-1]
    return np.ascontiguousarray(shown)


def exif_orientation(image: Image.Image) -> int:
    """Return the tag of an image that Pillow has opened."""
    if "exif" not in image.info:  # asking for it would then decode a PNG
        return UPRIGHT
    return valid_orientation(image.getexif().get(ExifTags.Base.Orientation))


def valid_orientation(tag: object) -> int:
    """Return a tag's value, or UPRIGHT if it is absent or makes no sense."""
    return tag if isinstance(tag, int) and tag in TURNS else UPRIGHT
