"""VisDrone-DET: `images/` beside `annotations/` of text files."""

from pathlib import Path

from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT, Size
from advyolo.core.parsing import number, read_rows, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.listing import Label, Listing, upright

NAMES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_IGNORED_REGION = 0
_OTHERS = 11


def read(root: Path, choices: Choices) -> Listing | None:
    return layouts.read_parts(root, layouts.parts(root, "annotations", 1, choices), ".txt", _labels, choices, NAMES)


def _labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    rows = read_rows(path, _row, notes)
    if others := rows.count(None):
        notes.append(f"{path}: {others} of its rows are of category 11, others, which VisDrone does not score")
    return [label for label in rows if label]


def _row(fields: list[str]) -> Label | None:
    if len(fields) != 8:
        raise ValueError(f"expected left,top,width,height,score,category,truncation,occlusion: {len(fields)} values")
    left, top, width, height, score = map(number, fields[:5])
    if not _IGNORED_REGION <= (category := whole(fields[5])) <= _OTHERS:
        raise ValueError(f"category {category} is not among 0 to 11")
    if category == _OTHERS:  # the benchmark scores no such class
        return None
    if category == _IGNORED_REGION:
        return upright(None, left, top, left + width, top + height, CROWD)
    return upright(NAMES[category - 1], left, top, left + width, top + height, OBJECT if score else DIFFICULT)
