"""DOTA: `images/` beside `labelTxt/`, with four corners, a class name and a difficult flag in each row."""

from pathlib import Path

from advyolo.core.boxes import DIFFICULT, OBJECT, Size
from advyolo.core.parsing import number, read_rows
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import layouts
from advyolo.datasets.listing import Label, Listing, polygon

_FLAGS = ("0", "1", "2")


def read(root: Path, choices: Choices) -> Listing | None:
    parts = layouts.parts(root, r"labeltxt.*|annfiles", 2, choices)
    return layouts.read_parts(root, parts, ".txt", read_labels, choices)


def read_labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    return read_rows(path, _row, notes, headers=("imagesource", "gsd", "acquisition"))


def _row(fields: list[str]) -> Label:
    if len(fields) < 9:
        raise ValueError(f"expected 8 coordinates, a class and a difficult flag, but found {len(fields)} values")
    words = fields[8:]
    flagged = len(words) > 1 and words[-1] in _FLAGS
    difficulty = words.pop() if flagged else "0"
    if not flagged and any(word.partition(",")[0] in _FLAGS for word in words[1:]):
        raise ValueError(f"expected a class and a difficult flag after 8 coordinates, but found {' '.join(words)!r}")
    if words[0][0] in "-.0123456789" and len(words) > 1:
        raise ValueError(f"expected a class name after 8 coordinates, but found {words[0]!r}")
    kind = OBJECT if difficulty == "0" else DIFFICULT
    return polygon(" ".join(words), [number(field) for field in fields[:8]], kind)
