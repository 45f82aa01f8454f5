"""A YOLO dataset's classes and images: from its `data.yaml`, or else from its folders."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from advyolo.core import limits
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import located, lower_keys, read_lines, read_yaml, whole
from advyolo.datasets.discovery import folders
from advyolo.datasets.listing import Listing

_YAML = (".yaml", ".yml")
_EMPTY = (None, "", "null", "~")
Parts = list[tuple[str | None, list[Path]]]
Listed = Callable[[Path], dict[str, str]]


@dataclass(frozen=True)
class Description:
    """`parts` are splits with their images. A row of a pose has `pose_values` numbers after its box."""

    folder: Path
    names: list[str]
    parts: Parts
    task: str = ""
    pose_values: int = 0


def read(root: Path, listing: Listing) -> Description | None:
    """It also gives the listing its names and remarks."""
    if found := _file(root):
        path, content = found
        with located(path):
            shape = content.get("kpt_shape") or [0, 0]
            require(isinstance(shape, list) and len(shape) == 2, f"{path}: kpt_shape should be like [17, 3]")
            points, values = map(whole, shape)
            task = str(content.get("task", ""))
            parts = _parts(path, content, listing)
            about = Description(path.parent, _names(path, content), parts, task * (task != "pose"), points * values)
    else:
        parts = [
            (folders.split_named_in(folder.name) if folder != root else None, folders.images(images))
            for folder in folders.subfolders(root, 1)
            if (images := folders.find(folder, "images"))
            and (labels := folders.find(folder, "labels"))
            and any(path.stem.lower() != "classes" for path in folders.walk(labels, {".txt"}))
        ]
        if not parts:
            return None
        about = Description(root, _listed_names(root), parts)
    listing.names = about.names
    listing.settled = bool(found)
    return about


def _file(root: Path) -> tuple[Path, dict[str, Any]] | None:
    if root.is_file():
        return (root, lower_keys(read_yaml(root))) if root.suffix.lower() in _YAML else None
    candidates = list(folders.walk(root, _YAML, 0))
    usual = [path for path in candidates if path.stem.lower() in ("data", "dataset")]
    read = [(path, lower_keys(read_yaml(path))) for path in usual or candidates]
    # A model's YAML has `nc` too.
    found = [(p, c) for p, c in read if usual or "names" in c or ("nc" in c and c.keys() & folders.SPLITS.keys())]
    if other := next((path for path, content in found if content != found[0][1]), None):
        raise InputError(f"{found[0][0]} and {other}: both describe a dataset; give one of them as the data")
    return found[0] if found else None


def _listed_names(folder: Path) -> list[str]:
    places = ("classes.txt", "labels/classes.txt", "obj.names", "classes.names", "labels/train/classes.txt")
    lists = {path: read_lines(path) for place in places if (path := folders.find(folder, place))}
    first = next(iter(lists), folder)
    for path, names in lists.items():
        require(names, f"{path}: lists no classes")
        require(
            names == lists[first], f"{first} and {path}: list different classes; name the right ones in a data.yaml"
        )
    return lists.get(first, [])


def _names(path: Path, content: dict[str, Any]) -> list[str]:
    if (names := content.get("names")) in _EMPTY and "nc" in content:
        limits.check(path, count := whole(content["nc"]), limits.CLASSES, "classes")
        names = _listed_names(path.parent) or [f"class_{index}" for index in range(count)]  # as Ultralytics names them
    if isinstance(names, dict):
        indexed = {whole(index): name for index, name in names.items()}
        require(sorted(indexed) == list(range(len(names))), f"{path}: names should be numbered from 0, without gaps")
        names = [indexed[index] for index in sorted(indexed)]
    if not (names and isinstance(names, list) and all(isinstance(name, str) and name.strip() for name in names)):
        raise InputError(f"{path}: names should list the classes, in quotes if they start with #")
    count = whole(content.get("nc") or len(names))
    require(count == len(names), f"{path}: nc is {count}, but there are {len(names)} names")
    return [name.strip() for name in names]


def _parts(path: Path, content: dict[str, Any], listing: Listing) -> Parts:
    """Exports often name a split that they lack, so only a missing `val`, or all of them missing, is an error."""
    parts: Parts = []
    listed = cache(folders.spellings)
    base = "" if content.get("path") in _EMPTY else str(content["path"]).strip()
    for key, value in content.items():
        if key in folders.SPLITS and value not in _EMPTY:
            split = folders.SPLITS[key]
            written = list(map(str, value if isinstance(value, list) else [value]))
            places = [place for text in written if (place := _locate(path.parent, base, text, listed))]
            require(len(places) in (0, len(written)), f"{path}: not all of {key}: {value} exist")
            require(places or split != "val", f"{path}: found no {value} for {key}")
            for text, place in zip(written, places, strict=False):
                other = (
                    text.startswith("../")
                    and "roboflow" not in content
                    and folders.find(path.parent, base + "/" * bool(base) + text)
                )
                if other and not other.samefile(place):
                    raise InputError(
                        f"{path}: its {key} could be {place} or {other}; write it without ../, or set path"
                    )
            if places:
                parts.append((split, [image for place in places for image in _images(place, split, listed, listing)]))
            else:
                listing.note(f"{path}: found no {value} for {key}", (split,))
    require(parts, f"{path}: names no train, val or test images that exist")
    return parts


def _locate(folder: Path, base: str, place: str, listed: Listed) -> Path | None:
    """Paths go stale when a dataset moves, so fall back on ever shorter tails of them, below the description."""
    parts = PurePosixPath(place.strip().replace("\\", "/")).parts
    stated = ["/".join(filter(None, (base, *parts))), "/".join(parts)]
    tails = ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
    # Roboflow writes ../train/images for a folder that lies beside the description.
    order = [*tails[:1], *stated, *tails] if parts[:1] == ("..",) and not base else [*stated, *tails]
    found = folders.find(folder, *([place] if Path(place).is_absolute() else []), *order, listed=listed)
    return found and Path(os.path.normpath(found))


def _images(place: Path, split: str, listed: Listed, listing: Listing) -> list[Path]:
    if place.is_dir():
        return folders.images(place)
    listing.files.add(place)
    found = {line: _locate(place.parent, "", line, listed) for line in read_lines(place)}
    for line in (line for line, image in found.items() if not image):
        remark = listing.note if line.startswith("#") else listing.refuse
        remark(f"{place}: lists {line}, which does not exist", (split,))
    return [image for image in found.values() if image]
