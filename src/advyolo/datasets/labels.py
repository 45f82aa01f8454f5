"""One labelled box as a format's reader gives it, and the ways to build one."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from advyolo.core.boxes import OBJECT, Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import located, number
from advyolo.datasets.choices import Choices


class Label(NamedTuple):
    """A box in pixels, with its class by name. A region without a name covers every class.

    `corners` are the x and y of the four corners of an oriented box. `area` is the object's own, if the file states it.
    """

    name: str | None
    xyxy: tuple[float, ...]
    kind: int = OBJECT
    corners: tuple[float, ...] | None = None
    area: float | None = None


def upright(name: str | None, left: float, top: float, right: float, bottom: float, kind: int = OBJECT) -> Label:
    """Make a box whose sides are parallel to the image's."""
    if right < left or bottom < top:
        raise ValueError("the box has a negative width or height")
    return Label(name, (left, top, right, bottom), kind)


def polygon(name: str | None, points: Sequence[float], kind: int = OBJECT) -> Label:
    """Make the box around the points x, y, x, y... With exactly four points, it is an oriented box too."""
    xs = points[0::2]
    ys = points[1::2]
    corners = tuple(points) if len(points) == 8 else None
    return Label(name, (min(xs), min(ys), max(xs), max(ys)), kind, corners)


def rotated(
    name: str | None, x: float, y: float, width: float, height: float, angle: float, kind: int = OBJECT
) -> Label:
    """Make a box that is turned about its centre (x, y) by `angle` radians, clockwise on the screen."""
    if width < 0 or height < 0:
        raise ValueError("the box has a negative width or height")
    cos = math.cos(angle)
    sin = math.sin(angle)
    points = []
    for x_sign, y_sign in ((-1, -1), (1, -1), (1, 1), (-1, 1)):
        dx = x_sign * width / 2
        dy = y_sign * height / 2
        points += [x + dx * cos - dy * sin, y + dx * sin + dy * cos]
    return polygon(name, points, kind)


def turned(label: Label, degrees: float) -> Label:
    """Turn an upright box clockwise about its centre, which is how CVAT stores an oriented one."""
    if not degrees:
        return label
    left, top, right, bottom = label.xyxy
    x = (left + right) / 2
    y = (top + bottom) / 2
    return rotated(label.name, x, y, right - left, bottom - top, math.radians(degrees), label.kind)


def join_pieces(pieces: Iterable[tuple[Label, Hashable]]) -> list[Label]:
    """Join the pieces of one class and group into one box. A piece whose group is None is an object by itself."""
    objects: list[Label] = []
    index_of: dict[tuple[str | None, Hashable], int] = {}
    for piece, group in pieces:
        key = (piece.name, group)
        if group is not None and key in index_of:
            earlier = objects[index_of[key]]
            around_both = polygon(piece.name, earlier.xyxy + piece.xyxy, earlier.kind)
            objects[index_of[key]] = around_both._replace(corners=None)
        else:
            index_of[key] = len(objects)
            objects.append(piece)
    return objects


def fit_to_image(
    labels: list[Label], stated_size: Sequence[object], image_size: Size, where: object, choices: Choices
) -> list[Label]:
    """Check the width and height that a label file states against its image's.

    If they differ, `--label-size` must say whether to scale the labels or to leave them.
    """
    if not labels or choices.label_size == "image" or not all(stated_size) or stated_size == image_size:
        return labels
    with located(where):
        width, height = map(number, stated_size)
    if min(width, height) <= 0 or (width, height) == image_size:
        return labels
    image_width, image_height = image_size
    if choices.label_size is None:
        hint = " (one of them may be turned by an orientation tag)" if (height, width) == image_size else ""
        raise InputError(
            f"{where}: states {width:g}×{height:g} px, but its image is {image_width}×{image_height}{hint}; scale its "
            "boxes to the image with --label-size stated, or take them as they are with --label-size image"
        )
    return [_scaled(label, image_width / width, image_height / height) for label in labels]


def scale_points(points: Sequence[float], x_scale: float, y_scale: float) -> list[float]:
    """Scale the points x, y, x, y..."""
    scaled = []
    for index in range(0, len(points), 2):
        scaled += [points[index] * x_scale, points[index + 1] * y_scale]
    return scaled


def _scaled(label: Label, x_scale: float, y_scale: float) -> Label:
    """Scale a label's box, corners and area."""
    return label._replace(
        xyxy=tuple(scale_points(label.xyxy, x_scale, y_scale)),
        corners=tuple(scale_points(label.corners, x_scale, y_scale)) if label.corners else None,
        area=label.area * x_scale * y_scale if label.area else None,
    )
