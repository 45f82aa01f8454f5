"""`advyolo.degrade`: weather or a sensor's fault on images in memory."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from advyolo.conditions.condition import ConditionLike, random_condition
from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require

Change = Callable[[Array], Array]  # from RGB of uint8 to the same
_CHANNELS = (1, 3, 4)  # grey, RGB, and RGB with alpha


def degrade(
    image: Any,
    condition: ConditionLike | Sequence[ConditionLike] | None = None,
    seed: int | np.random.Generator | None = None,
    *,
    sensor: str = "optical",
) -> Any:
    """Give a copy of an image under a condition, in the same form. Nothing moves, so its labels still hold.

    The image is a PIL image, an array [H, W] or [H, W, C], or a tensor [C, H, W], of integers from 0 to 255 or floats
    from 0 to 1. In a list or a stack of them, each gets its own draw. `condition` is spelt as for `--condition`.
    What it leaves open is drawn at random: the level for a bare name, one entry of a list, and one of the `sensor`'s
    default conditions for None. Without a `seed`, every call draws anew, also in a data loader's workers.
    """
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed: should be a whole number from 0 up, or a NumPy generator, not {seed!r}") from error
    choices = _choices(condition)

    def change(pixels: Array) -> Array:
        return random_condition(rng, sensor, choices)(pixels, Boxes.of(), rng)

    if isinstance(image, list | tuple):
        return [_change_any(each, change) for each in image]
    return _change_any(image, change)


def _choices(condition: Any) -> list[ConditionLike]:
    """List the conditions to draw from."""
    if condition is None:
        return []
    choices = list(condition) if isinstance(condition, list | tuple) else [condition]
    for choice in choices:
        require(isinstance(choice, str) or callable(choice), f"condition: cannot be {type(choice).__name__}")
    return choices


def _change_any(image: Any, change: Change) -> Any:
    """Change a PIL image, a tensor or an array, and give back the same kind of object."""
    if isinstance(image, Image.Image):
        require(image.mode not in ("I", "I;16", "F"), f"an image should have 8 bits, not the mode {image.mode}")
        plain = image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")
        return Image.fromarray(_change_array(np.asarray(plain), change))
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it, and the others need not wait for it
    if torch and torch.is_tensor(image):
        values = image.float() if image.is_floating_point() else image
        changed = _change_array(values.numpy(force=True), change, channels_first=True)
        return torch.from_numpy(changed).to(image)
    require(isinstance(image, np.ndarray), f"an image should be an array, a tensor or a PIL image, not {type(image)}")
    return _change_array(image, change)


def _change_array(array: Array, change: Change, channels_first: bool = False) -> Array:
    """Change an image or a stack of them, in any layout. `channels_first` decides where the shape allows both."""
    if array.ndim == 2:
        return _change_channels_last(array[..., None], change)[..., 0]
    if array.ndim == 4:
        changed = np.empty_like(array)
        for index, image in enumerate(array):
            changed[index] = _change_array(image, change, channels_first)
        return changed
    fits_first = array.ndim == 3 and array.shape[0] in _CHANNELS
    fits_last = array.ndim == 3 and array.shape[2] in _CHANNELS
    require(fits_first or fits_last, f"an image should have 1, 3 or 4 channels, not the shape {array.shape}")
    if fits_first and (channels_first or not fits_last):
        return np.ascontiguousarray(_change_channels_last(array.transpose(1, 2, 0), change).transpose(2, 0, 1))
    return _change_channels_last(array, change)


def _change_channels_last(array: Array, change: Change) -> Array:
    """Change an image [H, W, C] as RGB of uint8, and bring it back to its own channels and type. Alpha is kept."""
    require(array.size, f"an image should have pixels, not the shape {array.shape}")
    require(array.dtype.kind in "uif" and array.dtype != np.int8, f"an image cannot be of {array.dtype}")
    white = 1 if array.dtype.kind == "f" else 255
    require(array.min() >= 0 and array.max() <= white, f"a {array.dtype} image should be 0 to {white}")
    colours = array[..., :3]
    channels = colours.shape[2]
    pixels = (colours * 255).round().astype(np.uint8) if white == 1 else colours.astype(np.uint8)
    if channels == 1:
        pixels = pixels.repeat(3, axis=2)
    changed = change(pixels)[..., :channels]
    result = array.copy()
    result[..., :channels] = changed / 255 if white == 1 else changed
    return result
