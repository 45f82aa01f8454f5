"""FAIR1M: `images/` beside `labelXml/`, with each object's corners as points."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core.boxes import Size
from advyolo.core.parsing import child_text, number, split_row
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.formats import xml_elements as elements
from advyolo.datasets.listing import Label, Listing, at_size, polygon


def read(root: Path, choices: Choices) -> Listing | None:
    parts = layouts.parts(root, r"labelxml.*", 3, choices)
    return layouts.read_parts(root, parts, ".xml", partial(_labels, choices), choices)


def _labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    document = elements.read_document(path, "annotation")
    labels = elements.read_objects(path, document, "object", parse_object)
    return at_size(labels, elements.stated_size(document, "size/"), size, path, choices)


def parse_object(element: Element) -> Label:
    if (unit := (element.findtext("coordinate") or "").strip().lower()) not in ("", "pixel"):
        raise ValueError(f"its coordinates are {unit!r}, not pixels")
    points = [tuple(map(number, split_row(point.text or ""))) for point in element.iterfind("points/point")]
    if len(points) > 4 and points[0] == points[-1]:
        points.pop()
    if len(points) < 3 or any(len(point) != 2 for point in points):
        raise ValueError("expected <points> with a <point> x,y for each corner")
    return polygon(child_text(element, "possibleresult/name"), [value for point in points for value in point])
