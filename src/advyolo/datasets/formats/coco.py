"""COCO JSON annotation files."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.core.boxes import CROWD, OBJECT, Size
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import flag, identifier, located, lower_keys, number, read_json
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.listing import Catalogue, Entry, Label, Listing, Splits, at_size, upright

_SECTIONS = {"images", "annotations", "categories"}
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


def read(root: Path, choices: Choices) -> Listing | None:
    """The annotation file that `root` is, or those in it and in the folders a little below."""
    below = (path for path in folders.walk(root, {".json"}, 2) if not path.name.lower().startswith(_OTHER_TASKS))
    paths = [root] if root.is_file() and root.suffix.lower() == ".json" else choices.wanted(list(below), root)
    listing = Listing()
    finder = pairing.Finder(root, choices.images)
    for path in paths:
        content = read_json(path)
        if isinstance(content, dict) and lower_keys(content).keys() >= _SECTIONS:
            split = folders.split_named_in(*folders.below(path, root), path.absolute().parent.name, path.stem)
            splits = (split,) if split and path != root else ()
            listing.files.add(path)
            try:
                with located(path):
                    _add(listing, path, lower_keys(content), partial(finder.find, path, split=split), splits, choices)
            except InputError as error:
                listing.refuse(str(error), splits or None)
    listing.merge_repeats()
    return listing if listing.files else None


def box_of(item: dict[str, Any], name: str, kind: int = OBJECT) -> Label:
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise ValueError("bbox should be [left, top, width, height]")
    left, top, width, height = map(number, item["bbox"])
    return upright(name, left, top, left + width, top + height, kind)


def _by_id(items: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    found = {identifier(item["id"]): item for item in map(lower_keys, items)}
    if len(found) < len(items):
        raise ValueError(f"two {what} have the same id")
    return found


def _add(listing: Listing, path: Path, content: dict[str, Any], find: Any, splits: Splits, choices: Choices) -> None:
    names = {key: _name(category) for key, category in _by_id(content["categories"], "categories").items()}
    pictures = _by_id(content["images"], "images")
    labels = defaultdict(list)
    for count, item in enumerate(map(lower_keys, content["annotations"]), 1):
        with located(f"{path}, annotation {count}"):
            image = identifier(item["image_id"])
            category = identifier(item["category_id"])
            if image not in pictures or category not in names:
                raise ValueError(f"image_id {image} or category_id {category} is not declared")
            label = box_of(item, names[category], CROWD if flag(item.get("iscrowd")) else OBJECT)
            area = item.get("area")  # some tools leave it 0 or empty
            labels[image].append(label._replace(area=max(0, number(area)) or None) if area else label)
    listing.names = list(dict.fromkeys([*listing.names, *names.values()]))
    written = {key: str(picture["file_name"]) for key, picture in pictures.items()}
    found = find(written.values())
    for name in written.values():
        require(
            name in found,
            f"{path}: its image {name} is not with the others or near it; name their folder with --images",
        )
    images = {key: found[name] for key, name in written.items()}
    owners = {image: key for key, image in images.items()}
    for key, image in images.items():
        require(owners[image] == key, f"{path}: the ids {key} and {owners[image]} are both the image {image}")
        stated = pictures[key].get("width"), pictures[key].get("height")
        read = partial(_at_size, labels[key], stated, f"{path}, image {written[key]}", choices)
        listing.entries.append(Entry(image, read, splits, origin=path))
    listing.catalogues.append(Catalogue(path, splits, images, names))


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise ValueError(f"category {category['id']} has no name")
    return name


def _at_size(
    labels: list[Label], stated: Any, where: str, choices: Choices, size: Size, notes: list[str]
) -> list[Label]:
    return at_size(labels, stated, size, where, choices)
