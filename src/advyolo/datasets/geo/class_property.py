"""Choosing the property of GeoJSON features that names their class."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from advyolo.core.errors import InputError, require
from advyolo.core.parsing import identifier
from advyolo.datasets.geo.features import read_collection

ONE_CLASS = "none"  # the value of --class-property that puts all features in one class
# Keys are compared without separators. A group counts only if no property of an earlier group has a value.
_CLASS_KEYS = ("class", "classname", "label", "labelname", "category", "categoryname", "classification", "objectclass")
_TYPE_KEYS = ("type", "typename", "objecttype", "name")
_ID_KEYS = ("classid", "categoryid", "labelid", "typeid")
_PLACEHOLDERS = ("none", "null", "nan")  # what a GIS writes in a column that was never filled in
_SURVEYED_FILES = 50
_EXAMPLE_LENGTH = 30
Properties = dict[str, Any]


class ClassProperty:
    """Chooses the class property in each of a dataset's `files`: the `given` one, or else one that leaves no doubt."""

    def __init__(self, files: Sequence[Path], given: str | None) -> None:
        self._files = files
        self._given = given.strip().lower() if given else None

    def choose(self, path: Path, rows: list[Properties]) -> str | None:
        """Return the key that names the class in one file's features, or None if they are all of one class."""
        if self._given == ONE_CLASS or not rows:
            return None
        keys = list(dict.fromkeys(key for row in rows for key in row))
        if self._given:
            require(self._given in keys, f"{path}: has no property {self._given!r}, but {', '.join(keys) or 'none'}")
            return self._given
        for group in (_CLASS_KEYS, _TYPE_KEYS, _ID_KEYS):
            columns = {key: [_value(row, key) for row in rows] for key in keys if bare_key(key) in group}
            filled = {key: values for key, values in columns.items() if any(values)}
            if filled:
                return self._choose_among(path, filled, rows)
        return None

    def class_of(self, row: Properties, key: str) -> str:
        """Return one feature's class."""
        name = _value(row, key)
        if not name:
            raise ValueError(f"its {key!r} names no class; {_how_to_choose([row])}")
        return name

    def _choose_among(self, path: Path, columns: dict[str, list[str]], rows: list[Properties]) -> str:
        """Choose among the properties of one group. Words win over numbers, and any doubt is a question."""
        worded = [key for key, values in columns.items() if any(map(_has_letters, values))]
        key, *others = worded or list(columns)
        doubts = [
            f"both {key!r} and {other!r} could be the class" for other in others if columns[other] != columns[key]
        ]
        if key == "name" and not others and not self._names_are_classes:
            doubts.append("its 'name' seems to name single objects, not classes")
        if bare_key(key) == "typeid" and any(_has_letters(_value(rows[0], other)) for other in rows[0]):
            doubts.append(f"no property is plainly the class, and {key!r} may be something else")
        if doubts:
            raise InputError(f"{path}: {doubts[0]}; {_how_to_choose(rows)}")
        return key

    @cached_property
    def _names_are_classes(self) -> bool:
        """Whether `name`, in the first files, is always filled in, repeats, and is not numbered like "Ship 2"."""
        names = []
        for path in self._files[:_SURVEYED_FILES]:
            rows = [feature["properties"] for feature in read_collection(path).features]
            names += [_value(row, "name") for row in rows if "name" in row]
        distinct = set(names)
        without_numbers = {name.rstrip("0123456789") for name in distinct}
        repeats = len(distinct) <= max(1, len(names) / 2)
        return all(names) and repeats and len(without_numbers) == len(distinct)


def bare_key(key: str) -> str:
    """Drop the separators from a property's key."""
    return re.sub(r"[\s_-]", "", key)


def _value(row: Properties, key: str) -> str:
    """Return a property as a class name, or "" if it holds none."""
    value = row.get(key)
    if isinstance(value, dict):  # as in {"classification": {"name": "ship"}}
        value = value.get("name")
    if value is None or isinstance(value, list):
        return ""
    text = identifier(value)
    return "" if text.lower() in _PLACEHOLDERS and bare_key(key) in _TYPE_KEYS else text


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _how_to_choose(rows: list[Properties]) -> str:
    """Word the remedy, with each property of the first feature and its value."""
    examples = ", ".join(f"{key} ({str(value)[:_EXAMPLE_LENGTH]})" for key, value in rows[0].items())
    return f"choose with --class-property among {examples}, or give --class-property {ONE_CLASS} for a single class"
