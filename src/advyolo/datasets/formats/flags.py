"""Side files for what YOLO's rows cannot say, so that our adversarial copies score as their originals do.

`flags/<stem>.json` adds to one image's rows. `flags.json` holds the order of the images, and how much each was shrunk.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import ANY_CLASS, CROWD, DIFFICULT, Boxes, Size, hull
from advyolo.core.errors import require
from advyolo.core.files import write_json
from advyolo.core.parsing import located, number, read_json
from advyolo.datasets.discovery.folders import folded
from advyolo.datasets.labels import Label
from advyolo.datasets.listing import Listing

FOLDER = "flags"
DATASET_FILE = "flags.json"


def write_for_image(label_file: Path, boxes: Boxes, size: Size, names: Sequence[str], always: bool) -> None:
    """Write an image's difficult objects, ignored regions, upright boxes and areas, if it has any or `always`."""
    objects = boxes.objects
    regions = boxes[boxes.kinds == CROWD]
    region_classes = [None if label == ANY_CLASS else names[label] for label in regions.labels]
    content: dict[str, Any] = {
        "difficult": np.flatnonzero(objects.kinds == DIFFICULT).tolist(),
        "regions": list(zip(region_classes, regions.xyxy.tolist(), strict=True)),
    }
    if objects.corners is not None:
        boxes_from_corners = hull(objects.corners).clip(0, (*size, *size))
        if (boxes_from_corners != objects.xyxy).any():
            content["upright"] = objects.xyxy.tolist()
    if objects.sizes is not None:
        content["areas"] = objects.sizes.tolist()
    if always or any(content.values()):
        write_json(label_file.parent.parent / FOLDER / f"{label_file.stem}.json", content)


def apply_to_labels(path: Path, labels: list[Label]) -> list[Label]:
    """Add what the side file at `path` says to the labels that were read from an image's rows."""
    with located(path):
        content = read_json(path)
        difficult_rows = set(content["difficult"])
        boxes = content.get("upright") or [label.xyxy for label in labels]
        areas = content.get("areas") or [0] * len(labels)
        require(len(boxes) == len(areas) == len(labels), f"{path}: does not fit its label file, which was edited")
        flagged = []
        for row, label in enumerate(labels):
            kind = DIFFICULT if row in difficult_rows else label.kind
            flagged.append(Label(label.name, _parse_box(boxes[row]), kind, label.corners, number(areas[row]) or None))
        for name, box in content["regions"]:
            flagged.append(Label(str(name) if name else None, _parse_box(box), CROWD))
        return flagged


def _parse_box(values: Sequence[object]) -> tuple[float, ...]:
    left, top, right, bottom = map(number, values)
    return left, top, right, bottom


def write_for_dataset(folder: Path, pixel_areas: dict[str, float]) -> None:
    """Write the images' order and shrinkage, unless they are in name order and at full size.

    The order breaks ties of score, and the shrinkage decides whether objects count as small, medium or large.
    """
    in_name_order = list(pixel_areas) == sorted(pixel_areas, key=lambda stem: f"{stem}.")  # as with their suffixes
    if not in_name_order or set(pixel_areas.values()) != {1}:
        write_json(folder / DATASET_FILE, {"pixel_areas": pixel_areas})


def apply_to_listing(folder: Path, listing: Listing) -> None:
    """Restore the images' order and shrinkage, if `folder` records them. Images that were added since come last."""
    path = folder / DATASET_FILE
    if not path.is_file():
        return
    with located(path):
        areas = {folded(stem): number(area) for stem, area in read_json(path).get("pixel_areas", {}).items()}
    ranks = {stem: rank for rank, stem in enumerate(areas)}
    listing.entries.sort(key=lambda entry: ranks.get(folded(entry.image.stem), len(ranks)))
    for index, entry in enumerate(listing.entries):
        area = areas.get(folded(entry.image.stem), 1)
        if area != 1:
            listing.entries[index] = replace(entry, pixel_area=area)
    listing.files.add(path)
