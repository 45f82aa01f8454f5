"""A user's own condition: a function from an image to an image, or a MAITE augmentation such as NRTK's."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import InputError, require
from advyolo.core.pixels import resize, size_of
from advyolo.core.plugins import own_filter


def apply_own(own: Any, name: str, pixels: Array, objects: Boxes, gsd: float | None) -> Array:
    """Run a user's condition on an image, and check what it returns. `gsd` is in metres a pixel, where it is known."""
    is_augmentation = hasattr(own, "metadata")
    function = partial(_augment, own, name, objects, gsd) if is_augmentation else own
    try:
        return own_filter(function, pixels, f"the condition {name}")
    except InputError as error:
        if gsd is None and "img_gsd" in str(error):
            raise InputError(
                f"the condition {name} needs the ground sample distance of each image, and these images are not "
                "georeferenced; give it in metres a pixel, as augmentation.metadata['img_gsd']"
            ) from error
        raise


def _augment(augmentation: Any, name: str, objects: Boxes, gsd: float | None, pixels: Array) -> Array | None:
    """Call a MAITE augmentation on one image, and give None if what comes back is no image of grey levels.

    It may resize the image, as a simulated sensor does, but must not move what is in it.
    """
    size = size_of(pixels)
    if not len(objects):  # NRTK fails without a box
        objects = Boxes.of([0, 0, *size], [0])
    target = SimpleNamespace(boxes=objects.xyxy.copy(), labels=objects.labels.copy(), scores=objects.scores.copy())
    metadata: dict[str, Any] = {"id": 0}
    gsd = (augmentation.metadata or {}).get("img_gsd", gsd)
    if gsd:
        metadata["img_gsd"] = gsd  # NRTK's sensor models read this key
    images, targets, _ = augmentation(([pixels.transpose(2, 0, 1).copy()], [target], [metadata]))
    image = _as_rgb(np.asarray(images[0]))
    if image is None:
        return None
    in_place = _in_place(np.asarray(targets[0].boxes).reshape(-1, 4), objects, size, size_of(image))
    require(in_place, f"the condition {name} moves the objects, so their labels would not hold")
    return resize(image, size)


def _as_rgb(image: Array) -> Array | None:
    """Turn an image [1 or 3, H, W] of grey levels from 0 to 255 into RGB of uint8, and anything else into None."""
    if image.ndim != 3 or len(image) not in (1, 3):
        return None
    if image.dtype.kind == "f" and image.max() <= 1:
        return None
    channels_last = image.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0)
    return channels_last.repeat(3 // len(image), axis=2)


def _in_place(boxes: Array, objects: Boxes, old_size: Size, new_size: Size) -> bool:
    """Tell whether the boxes are still those of the objects, either as they were or scaled with the image."""
    if boxes.shape != objects.xyxy.shape:
        return False
    scaled = objects.resized(old_size, new_size).xyxy
    return np.allclose(boxes, scaled, atol=1.5) or np.allclose(boxes, objects.xyxy, atol=1.5)
