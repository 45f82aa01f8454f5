"""VisDrone-DET: `images/` beside `annotations/` of text files."""

from pathlib import Path

from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT, Size
from advyolo.core.parsing import number, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.formats.text_rows import read_rows
from advyolo.datasets.labels import Label, upright
from advyolo.datasets.listing import Listing

NAMES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_IGNORED_REGION = 0
_OTHERS = 11


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset in VisDrone's layout."""
    parts = layouts.find_parts(root, "annotations", 1, choices)
    return layouts.read_parts(root, parts, layouts.LabelFiles(".txt", _read_labels), choices, NAMES)


def _read_labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    rows = read_rows(path, _parse_row, notes)
    if others := rows.count(None):
        notes.append(f"{path}: {others} of its rows are of category 11, others, which VisDrone does not score")
    return [label for label in rows if label]


def _parse_row(fields: list[str]) -> Label | None:
    """Parse an object or an ignored region. Returns None for the category "others", which the benchmark leaves out."""
    if len(fields) != 8:
        raise ValueError(f"expected left,top,width,height,score,category,truncation,occlusion: {len(fields)} values")
    left, top, width, height, score = map(number, fields[:5])
    category = whole(fields[5])
    if not _IGNORED_REGION <= category <= _OTHERS:
        raise ValueError(f"category {category} is not among 0 to 11")
    if category == _OTHERS:
        return None
    if category == _IGNORED_REGION:
        return upright(None, left, top, left + width, top + height, CROWD)
    kind = OBJECT if score else DIFFICULT  # in labels, a score of 0 means that the box is not evaluated
    return upright(NAMES[category - 1], left, top, left + width, top + height, kind)
