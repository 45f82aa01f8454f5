"""Text files with one box to a row, as people really save them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from advyolo.core import limits
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import read_text, split_row

T = TypeVar("T")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_NUMBER_AMID_TEXT = re.compile(r"(?<![\w.])\d*\.?\d++(?!\w)")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?(:\d\d)+")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # but not a spreadsheet's #DIV/0! or #N/A
_INVISIBLE = "\x1a\ufeff"  # DOS's end of file, and the byte order marks of files that were joined


def read_rows(
    path: Path,
    parse: Callable[[list[str]], T],
    notes: list[str],
    headers: tuple[str, ...] = (),
    holds_one_image: bool = True,
) -> list[T]:
    """Split each row of a file into fields, and `parse` them. A ValueError from that is given the file and the line.

    Blank rows, comments, rows that start with one of `headers`, and titles above the first row are passed over. A file
    that `holds_one_image` is subject to the limits on one label file.
    """
    rows: list[T] = []
    first_title = None
    text = read_text(path, limits.LABEL_BYTES if holds_one_image else limits.JSON_BYTES)
    for line_number, line in enumerate(text.splitlines(), 1):
        fields = split_row(line.strip(_INVISIBLE))
        if not fields or fields[0].lower().startswith(headers):
            continue
        if _COMMENT.match(fields[0]):
            if _has_four_numbers(line):
                notes.append(f"{path}, line {line_number}: is a comment, though it looks like a label")
        elif not rows and _is_title(fields):
            first_title = first_title or line_number
        else:
            try:
                rows.append(parse(fields))
            except ValueError as error:
                raise InputError(f"{path}, line {line_number}: {error}") from error
            if holds_one_image:
                limits.check(path, len(rows), limits.BOXES_PER_IMAGE, "boxes")
    if first_title:
        require(rows, f"{path}, line {first_title}: is not a label, and no label follows it")
        notes.append(f"{path}, line {first_title}: read as a title")
    return rows


def _is_title(fields: list[str]) -> bool:
    """Tell a title from a label gone wrong: it has words, does not start with a number, and could not hold a box."""
    if _NUMBER.fullmatch(fields[0]):
        return False
    line = " ".join(fields)
    return any(map(str.isalpha, line)) and not _has_four_numbers(line)


def _has_four_numbers(line: str) -> bool:
    """Tell whether a line has numbers enough for a box, whatever stands between them. Dates and times do not count."""
    return len(_NUMBER_AMID_TEXT.findall(_DATE_OR_TIME.sub("", line[:1000]))) >= 4
