"""CVAT's own export, "CVAT for images": one XML file for all images."""

import math
import re
from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core import limits
from advyolo.core.boxes import DIFFICULT, OBJECT, Size
from advyolo.core.errors import require
from advyolo.core.parsing import flag, located, lower_keys, number, read_head, read_xml
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.discovery.image_finder import ImageFinder
from advyolo.datasets.labels import Label, fit_to_image, join_pieces, polygon, turned, upright
from advyolo.datasets.listing import Entry, Listing, as_splits

_ROOT_TAG = re.compile(r"<(\w+:)?annotations[\s>]")
_WITHOUT_OUTLINE = ("points", "polyline", "skeleton")
_IN_PIECES = ("polygon", "mask")  # CVAT groups these where something hides the middle of an object


def read(root: Path, choices: Choices) -> Listing | None:
    """List the XML file that `root` is, or those in it and up to two folders below."""
    files = [root] if root.is_file() else choices.pick_label_files(list(folders.walk(root, {".xml"}, 2)), root)
    files = [path for path in files if path.suffix.lower() == ".xml" and _ROOT_TAG.search(read_head(path))]
    if not files:
        return None
    listing = Listing(files=set(files))
    finder = ImageFinder(root, choices.images)
    for path in files:
        with located(path):
            _add_file(listing, root, path, finder, choices)
    listing.merge_repeats()
    return listing


def _add_file(listing: Listing, root: Path, path: Path, finder: ImageFinder, choices: Choices) -> None:
    """Add one export's images. Each is in the split of its subset, or else in the one that the file's path names."""
    document = read_xml(path, limits.JSON_BYTES)
    require(document.find("track") is None, f"{path}: holds tracks; export it as 'CVAT for images'")
    file_split = None if path == root else folders.split_named_in(*folders.between(root, path), path.stem)
    elements = document.findall("image")
    names = [_image_name(element) for element in elements]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"{path}: lists an image twice: {', '.join(repeated[:1])}")
    images = finder.find_all(path, names, file_split)
    for name, element in zip(names, elements, strict=True):
        subset = _subset(element).lower()
        if subset:
            listing.subsets.setdefault(subset, set()).add(images[name])
        splits = as_splits(folders.split_named_in(subset) or file_split)
        read_labels = partial(_read_labels, element, f"{path}, image {name}", choices)
        listing.entries.append(Entry(images[name], read_labels, splits, annotation_file=path))


def _subset(image: Element) -> str:
    return lower_keys(image.attrib).get("subset", "").strip()


def _image_name(image: Element) -> str:
    """Return an image's path. A project's export keeps each subset in a folder, and may repeat names among them."""
    name = lower_keys(image.attrib)["name"].strip()
    return f"{_subset(image)}/{name}" if _subset(image) else name


def _read_labels(image: Element, where: str, choices: Choices, size: Size, notes: list[str]) -> list[Label]:
    """Parse the shapes of one <image>."""
    pieces = []
    for count, shape in enumerate(image, 1):
        if shape.tag in _WITHOUT_OUTLINE:
            notes.append(f"{where}: its {shape.tag} shapes outline no object, and are skipped")
        elif shape.tag != "tag":  # a tag describes the whole image
            group = lower_keys(shape.attrib).get("group_id", "0").strip()
            is_piece = shape.tag in _IN_PIECES and group not in ("", "0")
            with located(f"{where}, shape {count}"):
                pieces.append((_parse_shape(shape), group if is_piece else None))
    stated = lower_keys(image.attrib)
    return fit_to_image(join_pieces(pieces), (stated.get("width"), stated.get("height")), size, where, choices)


def _parse_shape(shape: Element) -> Label:
    """Parse a box, a polygon, a mask or an ellipse."""
    values = lower_keys(shape.attrib)

    def numbers(*keys: str) -> list[float]:
        return [number(values[key]) for key in keys]

    name = values["label"].strip()
    if not name:
        raise ValueError("its label is empty")
    kind = DIFFICULT if _is_difficult(shape) else OBJECT
    degrees = number(values.get("rotation") or 0)
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return turned(upright(name, left, top, right, bottom, kind), degrees)
    if shape.tag == "polygon":
        points = [point.split(",") for point in values["points"].split(";") if point.strip()]
        if len(points) < 3 or any(len(point) != 2 for point in points):
            raise ValueError("expected three or more points, as x,y;x,y;x,y")
        return polygon(name, [number(value) for point in points for value in point], kind)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return upright(name, left, top, left + width, top + height, kind)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        angle = math.radians(degrees)
        half_width = math.hypot(x_radius * math.cos(angle), y_radius * math.sin(angle))
        half_height = math.hypot(x_radius * math.sin(angle), y_radius * math.cos(angle))
        return upright(name, x - half_width, y - half_height, x + half_width, y + half_height, kind)
    raise ValueError(f"is a <{shape.tag}>, which is not read; only boxes, polygons, masks and ellipses are")


def _is_difficult(shape: Element) -> bool:
    for attribute in shape.findall("attribute"):
        if lower_keys(attribute.attrib).get("name", "").strip().lower() == "difficult":
            return flag(attribute.text)
    return False
