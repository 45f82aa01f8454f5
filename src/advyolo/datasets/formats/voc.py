"""Pascal VOC and its dialects (DIOR, SSDD, roLabelImg and CVAT's export): one XML file for each image."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core.boxes import Size
from advyolo.core.parsing import number, read_xml
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, layouts
from advyolo.datasets.formats import fair1m
from advyolo.datasets.formats.xml_elements import (
    child_numbers,
    child_text,
    kind_of,
    optional_text,
    read_document,
    read_objects,
    stated_size,
)
from advyolo.datasets.labels import Label, fit_to_image, polygon, rotated, turned, upright
from advyolo.datasets.listing import Listing

_DIOR_CORNERS = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_SSDD_CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset with a folder of XML files, or else with each XML file beside its image."""
    files = layouts.LabelFiles(".xml", partial(_read_labels, choices))
    parts = layouts.find_parts(root, r"annotations|labels", 2, choices)
    if listing := layouts.read_parts(root, parts, files, choices):
        return listing
    if _has_loose_label_files(root, choices):
        return layouts.read_parts(root, layouts.whole_folder(root), files, choices)
    return None


def _has_loose_label_files(root: Path, choices: Choices) -> bool:
    """Tell whether the first XML file with an image's stem is VOC's, and not a satellite's metadata."""
    by_stem = {folders.folded(path.stem): path for path in folders.walk(root, {".xml"})}
    if by_stem:
        for image in folders.images(choices.images or root):
            if file := by_stem.get(folders.folded(image.stem)):
                return read_xml(file).tag == "annotation"
    return False


def _read_labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    """Read one image's objects."""
    document = read_document(path, "annotation")
    origin = int(choices.voc_origin) if choices.voc_origin else _usual_origin(document)
    labels = read_objects(path, document, "object", partial(_parse_object, origin))
    if origin and not choices.voc_origin and any(-1 in label.xyxy[:2] for label in labels if not label.corners):
        notes.append(f"{path}: has a box that starts at 0, but VOC counts from 1; --voc-origin 0 counts from 0")
    return fit_to_image(labels, stated_size(document, "size/"), size, path, choices)


def _usual_origin(document: Element) -> int:
    """Return the number of the first pixel: 1 as VOC defines it, but 0 in the files of DIOR and CVAT."""
    is_dior = optional_text(document, "source/database").lower() == "dior"
    return 0 if is_dior or _is_from_cvat(document) else 1


def _is_from_cvat(document: Element) -> bool:
    """Recognise CVAT's export by its <attributes>, or by a <source> that it fills with "Unknown"."""
    if document.find("object/attributes/attribute") is not None:
        return True
    if optional_text(document, "source/database").lower() != "unknown":
        return False
    # labelImg also writes an unknown database, but gives no <annotation> there, and always gives the depth.
    has_empty_depth = document.find("size/depth") is not None and not optional_text(document, "size/depth")
    return has_empty_depth or optional_text(document, "source/annotation").lower() == "unknown"


def _parse_object(origin: int, element: Element) -> Label:
    """Parse one <object> in any dialect. The `origin` is taken from the sides of a <bndbox> only."""
    if element.find("possibleresult") is not None:
        return fair1m.parse_object(element)
    name = child_text(element, "name")
    kind = kind_of(element)
    oriented = element.find("robndbox")
    if oriented is not None:
        return _parse_robndbox(oriented, name, kind)
    ssdd_box = element.find("rotated_bndbox")
    if ssdd_box is not None and element.find("bndbox") is None:
        return polygon(name, child_numbers(ssdd_box, *_SSDD_CORNERS), kind)
    sides = child_numbers(element, "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
    left, top, right, bottom = (side - origin for side in sides)
    return turned(upright(name, left, top, right, bottom, kind), _cvat_rotation(element))


def _parse_robndbox(box: Element, name: str, kind: int) -> Label:
    """Parse an oriented box: DIOR's four corners, or roLabelImg's centre, sides and angle."""
    if box.find(_DIOR_CORNERS[0]) is not None:
        return polygon(name, child_numbers(box, *_DIOR_CORNERS), kind)
    x, y, width, height, angle = child_numbers(box, "cx", "cy", "w", "h", "angle")
    if abs(angle) > 2 * math.pi + 0.01:
        raise ValueError(f"its angle is {angle:g}, but should be in radians")
    return rotated(name, x, y, width, height, angle, kind)


def _cvat_rotation(element: Element) -> float:
    """Return the degrees by which CVAT turns an object's box."""
    for attribute in element.iterfind("attributes/attribute"):
        if optional_text(attribute, "name").lower() == "rotation":
            return number(optional_text(attribute, "value") or 0)
    return 0
