"""Finding a dataset's files, however their names are spelt, and what the names of its folders say."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path

RUN_MARKER = ".advyolo"  # a folder that holds this is our own output
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("trainval", "train_val", "train-val"), "trainval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TIFF_SUFFIXES = {".tif", ".tiff"}
READ_SUFFIXES = {
    *TIFF_SUFFIXES, ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".avif", ".jp2", ".j2k",
}  # fmt: skip
# Images that we cannot decode are listed all the same, so that none goes missing unseen.
UNREAD_SUFFIXES = {
    ".heic", ".heif", ".dng", ".cr2", ".nef", ".arw", ".gif", ".jxl", ".ppm", ".pgm", ".pnm", ".pfm", ".exr", ".tga",
    ".ntf", ".nitf", ".img", ".sid", ".ecw", ".vrt",
}  # fmt: skip
IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "allimages", "data"}
LABEL_WORDS = {"labels", "label", "annotations", "annotation", "ann", "anns", "labeltxt", "geojson", "geojsons", "xml"}
_MASK_WORDS = {
    "gt", "truth", "groundtruth", "mask", "masks", "seg", "segmentation", "segmentationclass", "segmentationobject",
}  # fmt: skip
# Python decodes each byte of a file name that is not UTF-8 as 0xDC00 plus that byte.
_STRAY_BYTES_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
ANY_DEPTH = 64


def readable(name: str) -> str:
    """Make a file's name fit to print and store, by taking any bytes that are not UTF-8 as Latin-1."""
    return name if name.isascii() else name.translate(_STRAY_BYTES_AS_LATIN_1)


def folded(name: str) -> str:
    """Return a form that is the same for names that differ only in letter case or in how an accent is encoded."""
    return unicodedata.normalize("NFC", readable(name)).lower()


def children(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder in name order, without hidden files and the litter of macOS archives."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=lambda entry: entry.name)


def spellings(folder: Path) -> dict[str, str]:
    """Map the folded name of each thing in a folder to its real name."""
    return {folded(entry.name): entry.name for entry in reversed(children(folder))}


def find(folder: Path, *candidates: str, spellings_in: Callable[[Path], dict[str, str]] = spellings) -> Path | None:
    """Return the first of these relative paths that exists, in any letter case and with either kind of slash.

    A caller that looks for many paths should pass a cached `spellings`.
    """
    for candidate in candidates:
        path = folder
        for part in Path(candidate.replace("\\", "/")).parts:
            # Not pathlib, which raises on a name that is too long.
            name = part if os.path.exists(path / part) else spellings_in(path).get(folded(part))  # noqa: PTH110
            if name is None:
                break
            path /= name
        else:
            return path
    return None


def walk(folder: Path, suffixes: Collection[str], depth: int = ANY_DEPTH) -> Iterator[Path]:
    """Yield the files with these suffixes in name order, in `folder` and down to `depth` levels below it."""
    return _walk(folder, suffixes, depth, visited=set())


def _walk(folder: Path, suffixes: Collection[str], depth: int, visited: set[Path]) -> Iterator[Path]:
    """Walk one folder, unless a link has led back to it."""
    real_folder = folder.resolve()
    if real_folder in visited:
        return
    visited.add(real_folder)
    for entry in children(folder):
        if _is_folder(entry):
            if depth and os.access(entry, os.R_OK) and not _is_run_folder(entry):
                yield from _walk(folder / entry.name, suffixes, depth - 1, visited)
        elif _suffix(entry.name) in suffixes and not entry.name.lower().endswith(".aux.xml"):  # GDAL's side files
            yield folder / entry.name


def _is_run_folder(folder: os.PathLike[str]) -> bool:
    # Not pathlib, which raises on a folder that may not be entered.
    return os.path.exists(Path(folder, RUN_MARKER))  # noqa: PTH110


def images(folder: Path, depth: int = ANY_DEPTH) -> list[Path]:
    """List the images in and below a folder. A camera's raw file is left out if its JPEG lies beside it."""
    found = list(walk(folder, READ_SUFFIXES | UNREAD_SUFFIXES, depth))
    if all(map(can_decode, found)):
        return found
    decodable = {path.with_suffix("") for path in found if can_decode(path)}
    return [path for path in found if can_decode(path) or path.with_suffix("") not in decodable]


def can_decode(image: Path) -> bool:
    """Tell by its suffix whether an image is of a kind that we read."""
    return _suffix(image.name) not in UNREAD_SUFFIXES


def subfolders(root: Path, depth: int = 2) -> Iterator[Path]:
    """Yield `root` and the folders down to `depth` levels below it."""
    yield root
    if depth:
        for child in _child_folders(root):
            if not _is_run_folder(child):
                yield from subfolders(child, depth - 1)


def named(folder: Path, pattern: str) -> list[Path]:
    """List the folders in `folder` whose whole name, in lower case, fits a regular expression."""
    return [child for child in _child_folders(folder) if re.fullmatch(pattern, child.name.lower())]


def _child_folders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in children(folder) if _is_folder(entry)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Tell a folder from a file. A link that is named as an image is not followed, since a dataset may have many."""
    if entry.is_symlink() and _suffix(entry.name) in READ_SUFFIXES:
        return False
    return entry.is_dir()


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def between(top: Path, file: Path) -> tuple[str, ...]:
    """Return the names of the folders between `top` and a file below it."""
    return file.parts[len(top.parts) : -1]


def words(name: str) -> list[str]:
    """Split a name into its runs of letters, in lower case. "train_val" is one word."""
    joined = re.sub(r"train[-_ ]val", "trainval", name.lower())
    return re.findall(r"[^\W\d_]+", joined)


@lru_cache(1024)
def split_named_in(*names: str) -> str | None:
    """Return the split that a path's names stand for, as `valid`, `instances_val2017` or `DET-test-dev` do.

    The last name that has one decides. A name with two, such as `train_test2017`, stands for neither.
    """
    for name in reversed(names):
        splits = {SPLITS[word] for word in words(name) if word in SPLITS}
        if len(splits) == 1:
            return splits.pop()
    return None


@lru_cache(1024)
def image_likeness(*names: str) -> int:
    """Rate a path of folders: 1 if it plainly holds images, -1 if it holds labels or masks, and otherwise 0."""
    said = set(words("/".join(names))) - SPLITS.keys()
    if said & (LABEL_WORDS | _MASK_WORDS):
        return -1
    return 1 if said <= IMAGE_WORDS else 0


def named_for_labels(*names: str) -> bool:
    """Tell whether any of these names says that it holds labels or masks."""
    return image_likeness(*names) < 0
