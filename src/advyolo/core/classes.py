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


def plain(name: str) -> str:
    """A name without case and separators, but for those in numbers: `Oil_Tank` is `oil tank`, `1.1` is not `11`."""
    return _SEPARATORS.sub(_kept, unicodedata.normalize("NFKC", name).casefold().strip()) or name


def _kept(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 1) : match.start()]
    after = match.string[match.end() : match.end() + 1]
    in_number = after.isdigit() and (before.isdigit() or (not before and match[0] in "-."))
    return (match[0].strip(" _-") or "-") if in_number else ""


@dataclass(frozen=True)
class ClassMap:
    """Renames classes wherever they stand, in the dataset or in a model. An empty new name drops the class."""

    pairs: tuple[tuple[str, str], ...] = ()
    written: tuple[str, ...] = field(default=(), compare=False, repr=False)  # each old name as it was given

    @classmethod
    def parse(cls, given: ClassMapLike) -> "ClassMap":
        """From a mapping, from `OLD=NEW` texts (several may be joined by commas), or from YAML files."""
        if isinstance(given, Mapping):
            renamed = sorted((plain(str(old)), (new or "").strip()) for old, new in given.items())
            return cls(tuple(renamed), tuple(sorted(map(str, given))))
        pairs: dict[str, str] = {}
        for item in map(str, given if isinstance(given, list | tuple) else [given] if given else []):
            if "=" in item and not Path(item).is_file():
                parts = [part.partition("=") for part in (item.split(",") if item.count("=") > 1 else [item])]
                require(all(old and sign for old, sign, _ in parts), f"--class-map {item}: expected OLD=NEW")
                pairs |= {old: new for old, _, new in parts}
            else:
                content = read_yaml(existing(item))
                require(all(isinstance(new, str) for new in content.values()), f"{item}: expected lines of OLD: NEW")
                pairs |= {old: "" if new in ("null", "~") else new for old, new in content.items()}
        return cls.parse(pairs)

    def rename(self, name: str) -> str:
        return dict(self.pairs).get(plain(name), name)

    def unused(self, names: Iterable[str]) -> list[str]:
        """The old names that are none of these. A number may be a category that a results file happens to lack."""
        known = set(map(plain, names))
        return [old for old in self.written if plain(old) not in known and not old.strip().isdecimal()]

    def check_used(self, names: Iterable[str]) -> None:
        """Refuse a mistyped old name. `names` are those of the data and of every model, before renaming."""
        known = distinct(names)
        if unused := self.unused(known):
            raise InputError(f"--class-map: {unknown('class', unused[0], known)}")


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """The first spelling of each class."""
    first: dict[str, str] = {}
    for name in filter(None, names):
        first.setdefault(plain(name), name)
    return tuple(first.values())


def positions(names: Sequence[str], among: Sequence[str]) -> Array:
    """Where each name first stands among the others, or -1."""
    index = {plain(name): position for position, name in reversed(list(enumerate(among))) if name}
    return np.array([index.get(plain(name), -1) for name in names], np.int64)


@dataclass(frozen=True)
class ClassLink:
    """A model's classes, `names`, against the data's. Several of the model's may be one class of the data."""

    names: Sequence[str]
    data_names: Sequence[str]

    @cached_property
    def to_data(self) -> Array:
        """For each of the model's classes, the data's, or -1."""
        return positions(self.names, self.data_names)

    @cached_property
    def from_data(self) -> Array:
        """For each of the data's classes, the model's that stands for it, or -1. See `merged`."""
        return positions(self.data_names, self.names)

    @cached_property
    def merged(self) -> list[list[int]]:
        """The groups of the model's classes that are one. The first of each stands for all, with their best score."""
        labels, counts = np.unique(self.to_data[self.to_data >= 0], return_counts=True)
        return [np.flatnonzero(self.to_data == label).tolist() for label in labels[counts > 1]]

    def pooled(self, logits: "Tensor") -> "Tensor":
        """Logits [..., C] in which the first class of each merged group has the group's best, and the others none."""
        for first, *others in self.merged:
            best = logits[..., [first, *others]].amax(-1)
            logits = logits.clone()
            logits[..., first] = best
            logits[..., others] = -30.0
        return logits
