"""Matching classes by name across a dataset and its models."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from advyolo.core.boxes import Array
from advyolo.core.errors import InputError, require, unknown
from advyolo.core.files import PathLike, existing
from advyolo.core.parsing import read_yaml

if TYPE_CHECKING:
    from torch import Tensor

ClassMapLike = Mapping[str, str | None] | Sequence[PathLike] | PathLike | None
_SEPARATORS = re.compile(r"[\s_./-]+")
_NEVER = -30.0  # a logit whose probability is as good as 0


def plain(name: str) -> str:
    """Reduce a class name to the form in which names are compared: without letter case and separators.

    Separators within a number stay. So `Oil_Tank` matches `oil tank`, but `1.1` does not match `11`.
    """
    lower = unicodedata.normalize("NFKC", name).casefold().strip()
    return _SEPARATORS.sub(_separator_in_number, lower) or name


def _separator_in_number(match: re.Match[str]) -> str:
    """Return what stays of a run of separators: nothing, unless it is part of a number."""
    before = match.string[: match.start()]
    after = match.string[match.end() :]
    joins_digits = before[-1:].isdigit()
    starts_number = not before and match[0] in "-."
    if after[:1].isdigit() and (joins_digits or starts_number):
        return match[0].strip(" _-") or "-"  # spaces, underscores and hyphens are all alike
    return ""


@dataclass(frozen=True)
class ClassMap:
    """Renames classes wherever they stand, in the dataset or in a model. An empty new name drops the class."""

    pairs: tuple[tuple[str, str], ...] = ()  # each old name in its plain form, with the new one
    written: tuple[str, ...] = field(default=(), compare=False, repr=False)  # each old name as it was given

    @classmethod
    def parse(cls, given: ClassMapLike) -> "ClassMap":
        """Build one from a mapping, from `OLD=NEW` texts (several may be joined by commas), or from YAML files."""
        if not given:
            return cls()
        if isinstance(given, Mapping):
            pairs = sorted((plain(str(old)), (new or "").strip()) for old, new in given.items())
            return cls(tuple(pairs), tuple(sorted(map(str, given))))
        items = given if isinstance(given, list | tuple) else [given]
        renames: dict[str, str] = {}
        for item in map(str, items):
            is_inline = "=" in item and not Path(item).is_file()
            renames |= _renames_in_text(item) if is_inline else _renames_in_file(item)
        return cls.parse(renames)

    def rename(self, name: str) -> str:
        """Return a class's new name: its own if the map does not mention it, and "" if the map drops it."""
        return dict(self.pairs).get(plain(name), name)

    def unused(self, names: Iterable[str]) -> list[str]:
        """List the old names that are none of these. A number is exempt: a results file may lack that category."""
        known = set(map(plain, names))
        return [old for old in self.written if plain(old) not in known and not old.strip().isdecimal()]

    def check_used(self, names: Iterable[str]) -> None:
        """Refuse a mistyped old name. `names` are those of the data and of every model, before renaming."""
        known = distinct(names)
        if unused := self.unused(known):
            raise InputError(f"--class-map: {unknown('class', unused[0], known)}")


def _renames_in_text(text: str) -> dict[str, str]:
    """Parse `OLD=NEW`, or several joined by commas. In a single one, a comma is part of a name."""
    renames = {}
    pairs = text.split(",") if text.count("=") > 1 else [text]
    for pair in pairs:
        old, equals, new = pair.partition("=")
        require(old and equals, f"--class-map {text}: expected OLD=NEW")
        renames[old] = new
    return renames


def _renames_in_file(path: str) -> dict[str, str]:
    content = read_yaml(existing(path))
    require(all(isinstance(new, str) for new in content.values()), f"{path}: expected lines of OLD: NEW")
    return {old: "" if new in ("null", "~") else new for old, new in content.items()}


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Keep the first spelling of each class, and drop empty names."""
    first: dict[str, str] = {}
    for name in filter(None, names):
        first.setdefault(plain(name), name)
    return tuple(first.values())


def positions(names: Sequence[str], among: Sequence[str]) -> Array:
    """Return the index at which each name first stands `among` the others, or -1 where it does not."""
    index_of: dict[str, int] = {}
    for index, name in enumerate(among):
        if name:
            index_of.setdefault(plain(name), index)
    return np.array([index_of.get(plain(name), -1) for name in names], np.int64)


@dataclass(frozen=True)
class ClassLink:
    """Links a model's classes, `names`, to the data's. Several of the model's may be one class of the data."""

    names: Sequence[str]
    data_names: Sequence[str]

    @cached_property
    def to_data(self) -> Array:
        """For each of the model's classes, the number of the data's, or -1."""
        return positions(self.names, self.data_names)

    @cached_property
    def from_data(self) -> Array:
        """For each of the data's classes, the number of the first of the model's that is the same, or -1."""
        return positions(self.data_names, self.names)

    @cached_property
    def merged(self) -> list[list[int]]:
        """The groups of the model's classes that are one class of the data."""
        data_classes, counts = np.unique(self.to_data[self.to_data >= 0], return_counts=True)
        return [np.flatnonzero(self.to_data == data_class).tolist() for data_class in data_classes[counts > 1]]

    def pooled(self, logits: "Tensor") -> "Tensor":
        """Merge logits [..., C]: the first class of each merged group gets the group's best, and the others none."""
        for first, *others in self.merged:
            best = logits[..., [first, *others]].amax(-1)
            logits = logits.clone()
            logits[..., first] = best
            logits[..., others] = _NEVER
        return logits
