"""Finding a dataset's files, however their names are spelt."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

RUN_MARKER = ".advyolo"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("trainval", "train_val", "train-val"), "trainval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
READ_SUFFIXES = TIFF_SUFFIXES | {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".mpo",
    ".png",
    ".bmp",
    ".webp",
    ".avif",
    ".jp2",
    ".j2k",
}
# Images that we cannot decode are listed all the same, so that none goes missing unseen.
UNREAD_SUFFIXES = frozenset(
    ".heic .heif .dng .cr2 .nef .arw .gif .jxl .ppm .pgm .pnm .pfm .exr .tga .ntf .nitf .img .sid .ecw .vrt".split()  # noqa: SIM905
)
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
_LONGEST_TAIL = 6


def readable(name: str) -> str:
    """With the bytes of a file's name that are not UTF-8 taken as Latin-1, so that it can be printed and stored."""
    return name if name.isascii() else name.translate(_AS_LATIN_1)


def folded(name: str) -> str:
    """The same for names that differ only in letter case or in how an accent is encoded."""
    return unicodedata.normalize("NFC", readable(name)).lower()


def children(folder: Path) -> list[os.DirEntry[str]]:
    """In name order, without hidden files and the litter of macOS archives."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if not e.name.startswith((".", "__MACOSX"))), key=lambda e: e.name)


def spellings(folder: Path) -> dict[str, str]:
    return {folded(entry.name): entry.name for entry in reversed(children(folder))}


def find(folder: Path, *relative: str, listed: Callable[[Path], dict[str, str]] = spellings) -> Path | None:
    """The first of these relative paths that exists, with either kind of slash. For many calls, cache `listed`."""
    for candidate in relative:
        path = folder
        for part in Path(candidate.replace("\\", "/")).parts:
            # Not pathlib, which raises on a name that is too long.
            name = part if os.path.exists(path / part) else listed(path).get(folded(part))  # noqa: PTH110
            if name is None:
                break
            path /= name
        else:
            return path
    return None


def walk(folder: Path, suffixes: Collection[str], depth: int = 64, seen: set[Path] | None = None) -> Iterator[Path]:
    """Files with these suffixes, in `folder` and down to `depth` levels below it."""
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen:  # a link that leads back
        return
    if seen and os.path.exists(folder / RUN_MARKER):  # noqa: PTH110 (our own output, put inside the dataset)
        return
    seen.add(real)
    for entry in children(folder):
        if entry.is_dir():
            if depth and os.access(entry, os.R_OK):
                yield from walk(folder / entry.name, suffixes, depth - 1, seen)
        elif (name := entry.name.lower())[name.rfind(".") :] in suffixes and not name.endswith(".aux.xml"):
            yield folder / entry.name


def images(folder: Path, depth: int = 64) -> list[Path]:
    """Without a raw file that lies beside its JPEG."""
    found = list(walk(folder, READ_SUFFIXES | UNREAD_SUFFIXES, depth))
    if not (unread := {path for path in found if not is_read(path)}):
        return found
    twins = {path.with_suffix("") for path in found if path not in unread}
    return [path for path in found if path not in unread or path.with_suffix("") not in twins]


def is_read(image: Path) -> bool:
    return image.suffix.lower() not in UNREAD_SUFFIXES


def subfolders(root: Path, depth: int = 2) -> Iterator[Path]:
    """`root` and the folders a little below it."""
    yield root
    for entry in children(root) if depth else ():
        if entry.is_dir() and not Path(entry.path, RUN_MARKER).exists():
            yield from subfolders(Path(entry.path), depth - 1)


def named(folder: Path, pattern: str) -> list[Path]:
    """The folders in `folder` whose whole name fits the pattern, in lower case."""
    return [Path(e.path) for e in children(folder) if re.fullmatch(pattern, e.name.lower()) and e.is_dir()]


def below(path: Path, top: Path) -> tuple[str, ...]:
    """The folders between `top` and a file under it."""
    return path.parts[len(top.parts) : -1]


def partners(wanted: Collection[str], among: Collection[str]) -> dict[str, str]:
    """Each name's partner: the same name, or else the only one left that folds to the same."""
    found = {name: name for name in wanted if name in among}
    left: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((wanted, among)):
        for name in names:
            if name not in found:
                left[folded(name)][side].append(name)
    return found | {ours[0]: theirs[0] for ours, theirs in left.values() if len(ours) == len(theirs) == 1}


class Tails:
    """Files by the ends of their paths, since the start of a written path goes stale when a dataset moves."""

    def __init__(self, paths: Iterable[Path], stems: bool = False) -> None:
        self._stems = stems
        self._files: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            parts = (*map(_folded_folder, path.parts[-_LONGEST_TAIL:-1]), folded(path.stem if stems else path.name))
            for start in range(len(parts)):
                self._files[parts[start:]].append(path)

    def find(self, written: str) -> tuple[int, list[Path]]:
        """The files that share the longest end with it, and that end's length. With `stems`, any suffix will do."""
        *above, name = written.strip().replace("\\", "/").split("/")[-_LONGEST_TAIL:]
        for spelt in (name, name.rpartition(".")[0]) if self._stems and name[-1:].isalpha() else (name,):
            parts = (*map(_folded_folder, above), folded(spelt))
            for start in range(len(parts)):
                if files := self._files.get(parts[start:]):
                    exact = [file for file in files if name == file.name] or [f for f in files if spelt == f.stem]
                    return len(parts) - start, exact or files
        return 0, []


_folded_folder = lru_cache(1024)(folded)


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"train[-_ ]val", "trainval", name.lower()))


@lru_cache(1024)
def split_named_in(*names: str) -> str | None:
    """The split that the last name such as `valid`, `instances_val2017` or `VisDrone2019-DET-test-dev` stands for."""
    return next((SPLITS[word] for word in reversed(words("/".join(names))) if word in SPLITS), None)
