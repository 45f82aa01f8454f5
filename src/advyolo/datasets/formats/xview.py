"""xView as published: `train_images/`, and one GeoJSON file whose properties hold each box in pixels."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.core.boxes import Size
from advyolo.core.errors import require
from advyolo.core.parsing import identifier, located, number, read_head, split_row, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.discovery.image_finder import ImageFinder
from advyolo.datasets.geo import features
from advyolo.datasets.labels import Label
from advyolo.datasets.listing import Entry, Listing, as_splits

NAMES = {
    11: "Fixed-wing Aircraft", 12: "Small Aircraft", 13: "Cargo Plane", 15: "Helicopter", 17: "Passenger Vehicle",
    18: "Small Car", 19: "Bus", 20: "Pickup Truck", 21: "Utility Truck", 23: "Truck", 24: "Cargo Truck",
    25: "Truck w/Box", 26: "Truck Tractor", 27: "Trailer", 28: "Truck w/Flatbed", 29: "Truck w/Liquid",
    32: "Crane Truck", 33: "Railway Vehicle", 34: "Passenger Car", 35: "Cargo Car", 36: "Flat Car", 37: "Tank car",
    38: "Locomotive", 40: "Maritime Vessel", 41: "Motorboat", 42: "Sailboat", 44: "Tugboat", 45: "Barge",
    47: "Fishing Vessel", 49: "Ferry", 50: "Yacht", 51: "Container Ship", 52: "Oil Tanker", 53: "Engineering Vehicle",
    54: "Tower crane", 55: "Container Crane", 56: "Reach Stacker", 57: "Straddle Carrier", 59: "Mobile Crane",
    60: "Dump Truck", 61: "Haul Truck", 62: "Scraper/Tractor", 63: "Front loader/Bulldozer", 64: "Excavator",
    65: "Cement Mixer", 66: "Ground Grader", 71: "Hut/Tent", 72: "Shed", 73: "Building", 74: "Aircraft Hangar",
    76: "Damaged Building", 77: "Facility", 79: "Construction Site", 83: "Vehicle Lot", 84: "Helipad",
    86: "Storage Tank", 89: "Shipping container lot", 91: "Shipping Container", 93: "Pylon", 94: "Tower",
}  # fmt: skip
_UNLISTED = (75, 82)  # in the published file, but not among the challenge's classes


def read(root: Path, choices: Choices) -> Listing | None:
    """List the images that xView's label files name. Any other image is unlabelled."""
    files = [path for path in features.find_files(root) if '"bounds_imcoords"' in read_head(path)]
    files = choices.pick_label_files(files, root if root.is_dir() else root.parent)
    if not files:
        return None
    listing = Listing(tuple(NAMES.values()), files=set(files))
    finder = ImageFinder(root, choices.images)
    for path in files:
        _add_file(listing, root, path, finder)
    listing.merge_repeats()
    listing.entries.sort(key=lambda entry: entry.image)
    labelled = {entry.image for entry in listing.entries}
    for image in folders.images((choices.images or root).absolute()):
        if image not in labelled:
            splits = as_splits(folders.split_named_in(image.parent.name))
            listing.add_unlabelled(image, splits, choices.missing_labels or "skip", "has no labels")
    return listing


def _add_file(listing: Listing, root: Path, path: Path, finder: ImageFinder) -> None:
    """Add one label file's images. Some may be missing, as one is in the published dataset."""
    split = folders.split_named_in(*folders.between(root, path), path.stem)
    splits = () if path == root else as_splits(split)
    notes: list[str] = []
    labels = _labels_by_image(path, notes)
    images = finder.find(path, labels, split)
    example = next(iter(labels), "")
    require(images, f"{path}: found none of its images, such as {example}; name their folder with --images")
    notes += [f"{path}: its image {name} is missing, so its labels are skipped" for name in labels.keys() - images]
    for note in sorted(notes):
        listing.note(note, splits)
    for name, image in images.items():
        listing.entries.append(Entry(image, partial(_already_read, labels[name]), splits, annotation_file=path))


def _labels_by_image(path: Path, notes: list[str]) -> dict[str, list[Label]]:
    """Parse the features, and group them by the name of their image."""
    labels: dict[str, list[Label]] = defaultdict(list)
    skipped = Counter[str]()
    for count, feature in enumerate(features.read_collection(path).features, 1):
        with located(f"{path}, feature {count}"):
            properties = feature["properties"]
            type_id = whole(properties["type_id"])
            box = _parse_bounds(properties["bounds_imcoords"])
            image_labels = labels[identifier(properties["image_id"])]
            if not box:
                skipped["have no box"] += 1
            elif type_id in _UNLISTED:
                skipped[f"have the type_id {type_id}, which is no class"] += 1
            elif type_id in NAMES:
                image_labels.append(Label(NAMES[type_id], box))
            else:
                raise ValueError(f"type_id {type_id} is not among xView's classes")
    notes += [f"{path}: {count} of its features {why}, and are skipped" for why, count in skipped.items()]
    return labels


def _parse_bounds(bounds: Any) -> tuple[float, ...]:
    """Parse a box that is written as text or as a list. An empty one gives ()."""
    values = split_row(bounds) if isinstance(bounds, str) else bounds
    box = tuple(map(number, values or ()))
    if len(box) not in (0, 4):
        raise ValueError("bounds_imcoords should be left,top,right,bottom")
    return box


def _already_read(labels: list[Label], size: Size, notes: list[str]) -> list[Label]:
    return labels
