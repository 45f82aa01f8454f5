"""LabelMe and X-AnyLabeling: one JSON file for each image, with shapes in pixels."""

import math
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT, Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import flag, identifier, located, lower_keys, number, read_head, read_json
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, layouts
from advyolo.datasets.labels import Label, fit_to_image, join_pieces, polygon, upright
from advyolo.datasets.listing import Listing

_OWN_KEYS = re.compile(r'"(shapes"\s*:\s*\[|imagedata"\s*:)')
_WITHOUT_OUTLINE = ("point", "points", "line", "linestrip")
_IN_PIECES = ("polygon", "mask")  # those of one label and group_id are one object, as in LabelMe's own converters
_ORIENTED = ("rotation", "oriented_rectangle", "quadrilateral")
_IGNORED_REGION = "__ignore__"
_BACKGROUND = "_background_"
Shape = dict[str, Any]


def read(root: Path, choices: Choices) -> Listing | None:
    """List a folder with LabelMe's files beside their images, or in a folder of their own."""
    files = layouts.LabelFiles(".json", partial(_read_labels, choices), is_labelme, _image_named_in)
    return layouts.read_parts(root, layouts.whole_folder(root), files, choices)


def is_labelme(path: Path) -> bool:
    """Tell from its start whether a JSON file is LabelMe's."""
    head = read_head(path)
    return bool(_OWN_KEYS.search(head)) and '"annotations"' not in head


def _image_named_in(path: Path) -> Path | None:
    with located(path):
        return _image_at(path, lower_keys(read_json(path)).get("imagepath"))


def _image_at(path: Path, image_path: object) -> Path | None:
    """Find the image at a label file's `imagePath`, which is relative to the file."""
    image = folders.find(path.parent, str(image_path)) if image_path else None
    return Path(os.path.normpath(image)) if image else None


def _read_labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    """Read one image's shapes."""
    with located(path):
        content = lower_keys(read_json(path))
        _check_image_path(path, content.get("imagepath"))
        shapes = [lower_keys(shape) for shape in content["shapes"]]
    pieces = []
    for count, shape in enumerate(shapes, 1):
        shape_type = str(shape.get("shape_type") or "polygon").strip().lower()  # early versions drew only polygons
        if shape_type in _WITHOUT_OUTLINE:
            notes.append(f"{path}: its {shape_type} shapes outline no object, and are skipped")
        elif shape.get("label") != _BACKGROUND:
            group = shape.get("group_id")
            is_piece = shape_type in _IN_PIECES and group not in (None, "")
            with located(f"{path}, shape {count}"):
                pieces.append((_parse_shape(shape, shape_type), identifier(group) if is_piece else None))
    stated_size = content.get("imagewidth"), content.get("imageheight")
    return fit_to_image(join_pieces(pieces), stated_size, size, path, choices)


def _check_image_path(path: Path, image_path: object) -> None:
    """Refuse a file that has the stem of one image, but names another that exists. A stale name does no harm."""
    named = _image_at(path, image_path)
    if named is None or folders.folded(named.stem) == folders.folded(path.stem):
        return
    if namesake := folders.find(named.parent, path.stem + named.suffix):
        raise InputError(
            f"{path}: could label {namesake.name}, by its name, or {named.name}, by its imagePath; make the two agree"
        )


def _parse_shape(shape: Shape, shape_type: str) -> Label:
    """Parse one shape into an object, or into a region that is ignored."""
    name = "" if shape["label"] is None else identifier(shape["label"])
    if not name:
        raise ValueError("its label is empty")
    if not all(isinstance(point, list) and len(point) == 2 for point in shape["points"]):
        raise ValueError("points should be a list of [x, y]")
    box = _box_around(shape_type, [number(value) for point in shape["points"] for value in point])
    if name == _IGNORED_REGION:
        return Label(None, box.xyxy, CROWD)
    flags = lower_keys(shape.get("flags") or {})
    is_difficult = flag(shape.get("difficult")) or flag(flags.get("difficult"))
    return box._replace(name=name, kind=DIFFICULT if is_difficult else OBJECT)


def _box_around(shape_type: str, points: list[float]) -> Label:
    """Return the box, as yet without a class, of a shape with the points x, y, x, y..."""
    count = len(points) // 2
    if shape_type in ("rectangle", "mask") and count in (2, 4):  # opposite corners in any order, or all four
        return polygon(None, points)._replace(corners=None)
    if (shape_type in _ORIENTED and count == 4) or (shape_type == "polygon" and count >= 3):
        return polygon(None, points)
    if shape_type == "circle" and count == 2:  # the centre, and a point on the rim
        x, y = points[:2]
        radius = math.dist(points[:2], points[2:])
        return upright(None, x - radius, y - radius, x + radius, y + radius)
    raise ValueError(f"a {shape_type!r} of {count} points is no rectangle, turned box, polygon, circle or mask")
