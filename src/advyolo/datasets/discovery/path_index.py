"""Finding files by the ends of their paths, since the start of a written path goes stale when a dataset moves."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from advyolo.datasets.discovery.folders import folded

_MAX_PARTS = 6
_folded_folder = lru_cache(1024)(folded)  # many files share each folder


class Match(NamedTuple):
    """The files whose paths end most like a written path, and how many parts of it they share."""

    files: list[Path]
    shared_parts: int


class PathIndex:
    """An index of files by every ending of their paths, in any letter case. With `by_stem`, suffixes do not count."""

    def __init__(self, files: Iterable[Path], by_stem: bool = False) -> None:
        self._by_stem = by_stem
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in files:
            name = file.stem if by_stem else file.name
            parts = (*map(_folded_folder, file.parts[-_MAX_PARTS:-1]), folded(name))
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(file)

    def find(self, written: str) -> Match:
        """Find the files that share the longest ending with a written path. Those in its exact letter case win."""
        *parents, name = written.strip().replace("\\", "/").split("/")[-_MAX_PARTS:]
        keys = [name]
        if self._by_stem and name[-1:].isalpha():  # it may end in a suffix
            keys.append(name.rpartition(".")[0])
        for key in keys:
            parts = (*map(_folded_folder, parents), folded(key))
            for start in range(len(parts)):
                if files := self._by_ending.get(parts[start:]):
                    exact = [file for file in files if file.name == name]
                    exact = exact or [file for file in files if file.stem == key]
                    return Match(exact or files, len(parts) - start)
        return Match([], 0)
