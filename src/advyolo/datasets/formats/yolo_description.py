"""A YOLO dataset's classes and images: from its `data.yaml`, or else from its folders."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advyolo.core import limits
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import located, lower_keys, read_head, read_lines, read_yaml, whole
from advyolo.datasets.discovery import folders
from advyolo.datasets.formats.written_paths import Locator
from advyolo.datasets.listing import Listing

_YAML_SUFFIXES = (".yaml", ".yml")
_YAML_NULLS = (None, "", "null", "~")  # scalars are read as text
_CLASS_LISTS = ("classes.txt", "labels/classes.txt", "obj.names", "classes.names", "labels/train/classes.txt")
_DARKNET_SPLIT_LINE = re.compile(r"^\W*(train|valid|test)\w*\s*=", re.MULTILINE)
Parts = list[tuple[str | None, list[Path]]]
Content = dict[str, Any]


@dataclass(frozen=True)
class Description:
    """What a YOLO dataset says of itself."""

    folder: Path
    names: list[str]  # empty if the classes are known only by number
    parts: Parts  # lists of images, each with its split if it has one
    task: str = ""  # Ultralytics' name for the kind of rows, where that settles how to read them
    keypoint_values: int = 0  # how many numbers follow the box in the row of a pose


def read(root: Path, listing: Listing) -> Description | None:
    """Describe the dataset at `root`, or return None if it is not YOLO's. What is amiss goes to the listing."""
    if found := _find_yaml(root):
        path, content = found
        listing.format_is_certain = True
        with located(path):
            return _from_yaml(path, content, listing)
    if darknet_descriptions(root):  # its lists give the splits, which the folders would lose
        return None
    return _from_folders(root)


def darknet_descriptions(root: Path, depth: int = 0) -> list[Path]:
    """Find the files such as `obj.data`, in which Darknet names a dataset's lists of images."""
    files = [root] if root.is_file() else folders.walk(root, {".data"}, depth)
    return [path for path in files if path.suffix.lower() == ".data" and _DARKNET_SPLIT_LINE.search(read_head(path))]


def agreed_names(class_lists: Iterable[Path]) -> list[str]:
    """Read lists of class names, which must all say the same. Without a list there are no names."""
    lists = {path: read_lines(path) for path in class_lists}
    if not lists:
        return []
    first, first_names = next(iter(lists.items()))
    for path, names in lists.items():
        require(names, f"{path}: lists no classes")
        require(names == first_names, f"{first} and {path}: list different classes; name the right ones in a data.yaml")
    return first_names


def _names_beside(folder: Path) -> list[str]:
    return agreed_names(filter(None, (folders.find(folder, place) for place in _CLASS_LISTS)))


def _from_folders(root: Path) -> Description | None:
    """Describe a dataset by the pairs of `images` and `labels` in it and in its subfolders."""
    parts: Parts = []
    for folder in folders.subfolders(root, 1):
        images = folders.find(folder, "images")
        labels = folders.find(folder, "labels")
        if images and labels and any(path.stem.lower() != "classes" for path in folders.walk(labels, {".txt"})):
            split = None if folder == root else folders.split_named_in(folder.name)
            parts.append((split, folders.images(images)))
    return Description(root, _names_beside(root), parts) if parts else None


def _find_yaml(root: Path) -> tuple[Path, Content] | None:
    """Find and read the YAML file that describes the dataset: `data` or `dataset`, or else any that names classes."""
    if root.is_file():
        return (root, lower_keys(read_yaml(root))) if root.suffix.lower() in _YAML_SUFFIXES else None
    files = list(folders.walk(root, _YAML_SUFFIXES, 0))
    usual = [path for path in files if path.stem.lower() in ("data", "dataset")]
    contents = {path: lower_keys(read_yaml(path)) for path in usual or files}
    descriptions = usual or [path for path in files if _describes_dataset(contents[path])]
    if not descriptions:
        return None
    first, *others = descriptions
    for other in others:
        if contents[other] != contents[first]:
            raise InputError(f"{first} and {other}: both describe a dataset; give one of them as the data")
    return first, contents[first]


def _describes_dataset(content: Content) -> bool:
    has_splits = bool(content.keys() & folders.SPLITS.keys())
    return "names" in content or ("nc" in content and has_splits)  # a model's YAML has `nc` too


def _from_yaml(path: Path, content: Content, listing: Listing) -> Description:
    """Describe a dataset by its YAML file."""
    keypoint_shape = content.get("kpt_shape") or [0, 0]
    require(isinstance(keypoint_shape, list) and len(keypoint_shape) == 2, f"{path}: kpt_shape should be like [17, 3]")
    keypoints, values_each = map(whole, keypoint_shape)
    task = str(content.get("task", ""))
    if task == "pose":  # without kpt_shape, that does not say where the keypoints are
        task = ""
    parts = _parts(path, content, listing)
    return Description(path.parent, _names(path, content), parts, task, keypoints * values_each)


def _names(path: Path, content: Content) -> list[str]:
    """Return the classes, from a list, a mapping of numbers to names, or only their count `nc`."""
    names = content.get("names")
    if names in _YAML_NULLS and "nc" in content:
        count = whole(content["nc"])
        limits.check(path, count, limits.CLASSES, "classes")
        names = _names_beside(path.parent) or [f"class_{index}" for index in range(count)]  # as Ultralytics names them
    if isinstance(names, dict):
        by_index = {whole(index): name for index, name in names.items()}
        require(sorted(by_index) == list(range(len(names))), f"{path}: names should be numbered from 0, without gaps")
        names = [by_index[index] for index in sorted(by_index)]
    if not (names and isinstance(names, list) and all(isinstance(name, str) and name.strip() for name in names)):
        raise InputError(f"{path}: names should list the classes, in quotes if they start with #")
    count = whole(content.get("nc") or len(names))
    require(count == len(names), f"{path}: nc is {count}, but there are {len(names)} names")
    return [name.strip() for name in names]


def _parts(path: Path, content: Content, listing: Listing) -> Parts:
    """Find each split's images. Exports often name a split that they lack, so of those only `val` is an error."""
    parts: Parts = []
    locator = Locator()
    for key, value in content.items():
        if key not in folders.SPLITS or value in _YAML_NULLS:
            continue
        split = folders.SPLITS[key]
        written = value if isinstance(value, list) else [value]
        located_places = [_locate_split(path, content, key, str(text), locator) for text in written]
        places = [place for place in located_places if place]
        if places:
            require(len(places) == len(written), f"{path}: not all of {key}: {value} exist")
            parts.append((split, [image for place in places for image in locator.images_at(place, split, listing)]))
        else:
            require(split != "val", f"{path}: found no {value} for {key}")
            listing.note(f"{path}: found no {value} for {key}", (split,))
    require(parts, f"{path}: names no train, val or test images that exist")
    return parts


def _locate_split(path: Path, content: Content, key: str, written: str, locator: Locator) -> Path | None:
    """Find a split's folder or list. Ask if a path with ../ fits both as written and as Roboflow means it."""
    base = "" if content.get("path") in _YAML_NULLS else str(content["path"]).strip()
    place = locator.locate(path.parent, written, base)
    if place and written.startswith("../") and "roboflow" not in content:
        as_written = folders.find(path.parent, f"{base}/{written}" if base else written)
        if as_written and not as_written.samefile(place):
            raise InputError(f"{path}: its {key} could be {place} or {as_written}; write it without ../, or set path")
    return place
