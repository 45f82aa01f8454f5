"""NWPU VHR-10 as published."""

import random
from functools import partial
from pathlib import Path

from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import number, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.formats.text_rows import read_rows
from advyolo.datasets.labels import Label, upright
from advyolo.datasets.listing import Entry, Listing, Splits

NAMES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)


def read(root: Path, choices: Choices) -> Listing | None:
    """List the archive's images with objects, and then those without."""
    candidates = [folders.find(folder, "positive image set") for folder in folders.subfolders(root, 1)]
    positives = next(filter(None, candidates), None)
    if not positives:
        return None
    truth = folders.find(positives.parent, "ground truth") or positives.parent / "ground truth"
    unpaired = dict.fromkeys(folders.walk(truth, {".txt"}), truth)
    listing = Listing(NAMES, files=set(unpaired), format_is_certain=True)
    val_positives, val_negatives = _validation_stems()
    images = dict.fromkeys(folders.images(positives), positives)
    for image, files in pairing.by_stem(images, unpaired, root).items():
        splits = _splits_of(image, val_positives)
        if files:
            listing.entries.append(Entry(image, partial(_read_labels, files[0]), splits))
            del unpaired[files[0]]
        elif choices.missing_labels:
            listing.add_unlabelled(image, splits, choices.missing_labels)
        else:
            raise InputError(f"{truth / image.stem}.txt: is missing, and every positive image has labels")
    for file in unpaired:
        listing.add_orphan(file, _splits_of(file, val_positives))
    if negatives := folders.find(positives.parent, "negative image set"):
        listing.entries += [Entry(image, None, _splits_of(image, val_negatives)) for image in folders.images(negatives)]
    return listing


def _validation_stems() -> list[set[str]]:
    """Draw the stems to validate on: 133 of the 650 positive images, and 27 of the 150 negative ones.

    The archive has no split. Ours holds out as many images as the paper does.
    """
    rng = random.Random(2026)
    drawn = []
    for total, count in ((650, 133), (150, 27)):
        image_numbers = list(range(1, total + 1))
        rng.shuffle(image_numbers)
        drawn.append({f"{image_number:03}" for image_number in image_numbers[:count]})
    return drawn


def _splits_of(file: Path, validation_stems: set[str]) -> Splits:
    return ("val",) if file.stem in validation_stems else ("train",)


def _read_labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    return read_rows(path, _parse_row, notes)


def _parse_row(fields: list[str]) -> Label:
    """Parse a row of the form (x1,y1),(x2,y2),class, whose classes count from 1."""
    if len(fields) != 5:
        raise ValueError(f"expected (x1,y1),(x2,y2),class, but found {len(fields)} values")
    class_number = whole(fields[4])
    if not 1 <= class_number <= len(NAMES):
        raise ValueError(f"class {class_number} is not among 1 to {len(NAMES)}")
    left, top, right, bottom = map(number, fields[:4])
    return upright(NAMES[class_number - 1], left, top, right, bottom)
