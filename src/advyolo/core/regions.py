"""Where an attack may change pixels."""

import numpy as np

from advyolo.core.boxes import Array, Boxes, Size

REGIONS = ("objects", "background")


def region_mask(region: str | None, boxes: Boxes, size: Size, valid: Array | None) -> Array | None:
    """Make the mask [H, W] of the pixels that may change: those of the `region` that are also `valid`.

    For the region, for `valid` and for the result, None stands for every pixel.
    """
    if region is None:
        return valid
    inside = _inside_objects(boxes, size)
    allowed = inside if region == "objects" else ~inside
    return allowed if valid is None else allowed & valid


def _inside_objects(boxes: Boxes, size: Size) -> Array:
    """Make the mask [H, W] of the pixels whose centres lie in an object's box, be it upright or oriented."""
    width, height = size
    inside = np.zeros((height, width), bool)
    for outline in boxes.objects.polygons.astype(float):
        left, top = np.ceil(outline.min(0) - 0.5).clip(0, size).astype(int)
        right, bottom = np.ceil(outline.max(0) - 0.5).clip(0, size).astype(int)
        xs = np.arange(left, right)[None, :] + 0.5
        ys = np.arange(top, bottom)[:, None] + 0.5
        # A point is inside a convex outline if it lies on the same side of every edge.
        edges = zip(outline, np.roll(outline, -1, 0) - outline, strict=True)
        sides = np.array([across * (ys - y) - down * (xs - x) for (x, y), (across, down) in edges])
        inside[top:bottom, left:right] |= (sides >= 0).all(0) | (sides <= 0).all(0)
    return inside
