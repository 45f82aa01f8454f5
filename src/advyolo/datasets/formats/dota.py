"""DOTA: `images/` beside `labelTxt/`, with four corners, a class name and a difficult flag in each row."""

from pathlib import Path

from advyolo.core.boxes import DIFFICULT, OBJECT, Size
from advyolo.core.parsing import number
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.formats.text_rows import read_rows
from advyolo.datasets.labels import Label, polygon
from advyolo.datasets.listing import Listing

_DIFFICULTIES = ("0", "1", "2")  # DOTA's own tools write 2 for an object that a crop has cut
_HEADERS = ("imagesource", "gsd", "acquisition")


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset in DOTA's layout."""
    parts = layouts.find_parts(root, r"labeltxt.*|annfiles", 2, choices)
    return layouts.read_parts(root, parts, layouts.LabelFiles(".txt", read_labels), choices)


def read_labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    """Read one image's label file."""
    return read_rows(path, _parse_row, notes, _HEADERS)


def _parse_row(fields: list[str]) -> Label:
    """Parse eight coordinates, a class name of one or more words, and an optional difficult flag."""
    if len(fields) < 9:
        raise ValueError(f"expected 8 coordinates, a class and a difficult flag, but found {len(fields)} values")
    words = fields[8:]
    difficulty = "0"
    if len(words) > 1 and words[-1] in _DIFFICULTIES:
        difficulty = words.pop()
    elif any(word.partition(",")[0] in _DIFFICULTIES for word in words[1:]):  # a flag with more behind it
        raise ValueError(f"expected a class and a difficult flag after 8 coordinates, but found {' '.join(words)!r}")
    if len(words) > 1 and words[0][0] in "-.0123456789":
        raise ValueError(f"expected a class name after 8 coordinates, but found {words[0]!r}")
    kind = OBJECT if difficulty == "0" else DIFFICULT
    return polygon(" ".join(words), [number(field) for field in fields[:8]], kind)
