"""Pascal VOC, DIOR and roLabelImg: one XML file for each image."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core.boxes import Size
from advyolo.core.parsing import child_text, number, read_xml
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, layouts
from advyolo.datasets.formats import fair1m, xml_elements as elements
from advyolo.datasets.formats.xml_elements import numbers
from advyolo.datasets.listing import Label, Listing, at_size, polygon, rotated, upright

_DIOR_CORNERS = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]


def read(root: Path, choices: Choices) -> Listing | None:
    reader = partial(_labels, choices)
    parts = layouts.parts(root, r"annotations|labels", 2, choices)
    if listing := layouts.read_parts(root, parts, ".xml", reader, choices):
        return listing
    # As labelling tools save them: each XML beside its image. A satellite's metadata may lie there too.
    stems = {folders.folded(path.stem): path for path in folders.walk(root, {".xml"})}
    images = folders.images(choices.images or root) if stems else []
    first = next(filter(None, (stems.get(folders.folded(image.stem)) for image in images)), None)
    if not first or read_xml(first).tag != "annotation":
        return None
    return layouts.read_parts(root, [layouts.Part(root, [root], [root])], ".xml", reader, choices)


def _labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    document = elements.read_document(path, "annotation")
    is_dior = (document.findtext("source/database") or "").strip().lower() == "dior"
    origin = int(choices.voc_origin or not is_dior)
    labels = elements.read_objects(path, document, "object", partial(_object, origin))
    if origin and not choices.voc_origin and any(-1 in label.xyxy[:2] for label in labels if not label.corners):
        notes.append(f"{path}: has a box that starts at 0, but VOC counts from 1; --voc-origin 0 counts from 0")
    return at_size(labels, elements.stated_size(document, "size/"), size, path, choices)


def _object(origin: int, element: Element) -> Label:
    if element.find("possibleresult") is not None:
        return fair1m.parse_object(element)
    name = child_text(element, "name")
    kind = elements.kind_of(element)
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_CORNERS[0]) is not None:
            return polygon(name, numbers(box, *_DIOR_CORNERS), kind)
        x, y, width, height, angle = numbers(box, "cx", "cy", "w", "h", "angle")
        if abs(angle) > 2 * math.pi + 0.01:
            raise ValueError(f"its angle is {angle:g}, but should be in radians")
        return rotated(name, x, y, width, height, angle, kind)
    sides = numbers(element, "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
    left, top, right, bottom = (side - origin for side in sides)
    if degrees := number(element.findtext("attributes/attribute[name='rotation']/value") or 0):  # as CVAT writes it
        return rotated(
            name, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees), kind
        )
    return upright(name, left, top, right, bottom, kind)
