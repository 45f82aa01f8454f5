"""NWPU VHR-10 as published."""

import random
from functools import partial
from pathlib import Path

from advyolo.core.boxes import Size
from advyolo.core.errors import require
from advyolo.core.parsing import number, read_rows, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.listing import Entry, Label, Listing, Splits, upright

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
    found = (folders.find(folder, "positive image set") for folder in folders.subfolders(root, 1))
    positives = next(filter(None, found), None)
    if not positives:
        return None
    truth = folders.find(positives.parent, "ground truth") or positives.parent / "ground truth"
    labels = dict.fromkeys(folders.walk(truth, {".txt"}), truth)
    held_positives, held_negatives = _validation_stems()
    listing = Listing(NAMES, files=set(labels), settled=True)

    def splits(path: Path, held: set[str] = held_positives) -> Splits:
        return ("val" if path.stem in held else "train",)

    for image, files in pairing.by_stem(dict.fromkeys(folders.images(positives), positives), labels, root).items():
        if files:
            listing.entries.append(Entry(image, partial(_labels, files[0]), splits(image)))
            del labels[files[0]]
        else:
            require(
                choices.missing_labels, f"{truth / image.stem}.txt: is missing, and every positive image has labels"
            )
            listing.add_unlabelled(image, splits(image), str(choices.missing_labels))
    for path in labels:
        listing.add_orphan(path, splits(path))
    if negatives := folders.find(positives.parent, "negative image set"):
        listing.entries += [Entry(image, None, splits(image, held_negatives)) for image in folders.images(negatives)]
    return listing


def _validation_stems() -> list[set[str]]:
    """The archive has no split. Ours holds out as many images as the paper does: 133 with objects and 27 without."""
    rng = random.Random(2026)
    held = []
    for total, count in ((650, 133), (150, 27)):
        numbers = list(range(1, total + 1))
        rng.shuffle(numbers)
        held.append({f"{n:03}" for n in numbers[:count]})
    return held


def _labels(path: Path, size: Size, notes: list[str]) -> list[Label]:
    return read_rows(path, _row, notes)


def _row(fields: list[str]) -> Label:
    if len(fields) != 5:
        raise ValueError(f"expected (x1,y1),(x2,y2),class, but found {len(fields)} values")
    if not 1 <= (label := whole(fields[4])) <= len(NAMES):
        raise ValueError(f"class {label} is not among 1 to {len(NAMES)}")
    left, top, right, bottom = map(number, fields[:4])
    return upright(NAMES[label - 1], left, top, right, bottom)
