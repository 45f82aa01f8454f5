"""Images and boxes as a caller holds them in memory, converted to our own forms and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require

NO_CLASS = -1  # the label of a box that was given without one


def as_pixels(image: Any) -> Array:
    """Convert an array [H, W, 3] or a tensor [3, H, W] to an RGB array of uint8."""
    array = _channels_last(image)
    is_rgb = array.ndim == 3 and array.shape[2] == 3 and array.size > 0
    is_numeric = array.dtype.kind in "uif" and array.dtype != np.int8
    require(
        is_rgb and is_numeric,
        f"an image should be an array [H, W, 3] or a tensor [3, H, W], not {type(image).__name__} {array.shape}",
    )
    white = _white(array)
    require(array.min() >= 0 and array.max() <= white, f"a {array.dtype} image should be 0 to {white}")
    return np.ascontiguousarray((array * (255 / white)).round().astype(np.uint8))


def with_change(image: Any, change: Array) -> Any:
    """Add a change [H, W, 3], in grey levels, to a copy of the caller's image, and keep the image's form.

    Adding it to the original, and not to its 8-bit copy, keeps the rounding of a float image from adding to ε.
    """
    array = _channels_last(image)
    white = _white(array)
    changed = (array + change * (white / 255)).clip(0, white).astype(array.dtype)
    if torch.is_tensor(image):
        return torch.from_numpy(changed).movedim(-1, 0).to(image)
    return changed


def as_boxes(given: Any, class_count: int) -> Boxes:
    """Convert one image's boxes: rows of four corners and perhaps a class, or a mapping of `boxes` and `labels`."""
    if isinstance(given, Mapping) and {"boxes", "labels"} <= given.keys():
        rows = np.column_stack([_as_array(given["boxes"]).reshape(-1, 4), _as_array(given["labels"])])
    else:
        rows = _as_array(given)
    if not rows.size:
        return Boxes.of()
    expected = "boxes should be rows of left, top, right, bottom and a class"
    require(rows.ndim == 2 and rows.shape[1] in (4, 5) and rows.dtype.kind in "uif", expected)
    require(np.isfinite(rows).all() and (rows[:, 2:4] > rows[:, :2]).all(), expected)
    corners = rows[:, :4]
    require(corners.max() > 1, "boxes should be in pixels, not in fractions of the image")
    if rows.shape[1] == 4:
        return Boxes.of(corners, np.full(len(rows), NO_CLASS))
    labels = rows[:, 4]
    is_known = np.isin(labels, range(class_count))
    require(is_known.all(), f"a box's class should be a whole number from 0 to {class_count - 1}")
    return Boxes.of(corners, labels)


def _white(array: Array) -> int:
    """Give the value of white: 1 in an image of floats, and 255 in one of integers."""
    return 1 if array.dtype.kind == "f" else 255


def _channels_last(image: Any) -> Array:
    """Convert an image to an array. A tensor's channels come first, so they are moved to the end."""
    if torch.is_tensor(image) and image.ndim:
        image = image.movedim(0, -1)
    return _as_array(image)


def _as_array(value: Any) -> Array:
    """Convert lists, an array, or a tensor on any device to a NumPy array."""
    if torch.is_tensor(value):
        if value.is_floating_point():
            value = value.float()  # NumPy has no bfloat16
        return value.numpy(force=True)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"not an array: {error}") from error
