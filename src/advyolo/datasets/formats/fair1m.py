"""FAIR1M: `images/` beside `labelXml/`, with each object's corners as points."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core.boxes import Size
from advyolo.core.parsing import number, split_row
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.formats.xml_elements import child_text, optional_text, read_document, read_objects, stated_size
from advyolo.datasets.labels import Label, fit_to_image, polygon
from advyolo.datasets.listing import Listing


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset in FAIR1M's layout."""
    parts = layouts.find_parts(root, r"labelxml.*", 3, choices)
    return layouts.read_parts(root, parts, layouts.LabelFiles(".xml", partial(_read_labels, choices)), choices)


def _read_labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    document = read_document(path, "annotation")
    labels = read_objects(path, document, "object", parse_object)
    return fit_to_image(labels, stated_size(document, "size/"), size, path, choices)


def parse_object(element: Element) -> Label:
    """Parse one <object>."""
    unit = optional_text(element, "coordinate").lower()
    if unit not in ("", "pixel"):
        raise ValueError(f"its coordinates are {unit!r}, not pixels")
    points = [tuple(map(number, split_row(point.text or ""))) for point in element.iterfind("points/point")]
    if len(points) > 4 and points[0] == points[-1]:  # the outline is closed by repeating its first point
        points.pop()
    if len(points) < 3 or any(len(point) != 2 for point in points):
        raise ValueError("expected <points> with a <point> x,y for each corner")
    return polygon(child_text(element, "possibleresult/name"), [value for point in points for value in point])
