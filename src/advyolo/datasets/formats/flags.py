"""What YOLO's rows cannot say, which our own datasets keep beside them."""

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
from advyolo.datasets.listing import Label, Listing

FOLDER = "flags"
IMAGES = "flags.json"


def write_rows(labels: Path, boxes: Boxes, size: Size, names: Sequence[str], unusual: bool) -> None:
    """`unusual` rows repeat or overhang the image. Beside a file of flags, they are read as they stand."""
    objects = boxes.objects
    regions = boxes[boxes.kinds == CROWD]
    classes = [None if label == ANY_CLASS else names[label] for label in regions.labels]
    content: dict[str, Any] = {
        "difficult": np.flatnonzero(objects.kinds == DIFFICULT).tolist(),
        "regions": list(zip(classes, regions.xyxy.tolist(), strict=True)),
    }
    if objects.corners is not None and (hull(objects.corners).clip(0, size * 2) != objects.xyxy).any():
        content["upright"] = objects.xyxy.tolist()
    if objects.sizes is not None:
        content["areas"] = objects.sizes.tolist()
    if unusual or any(content.values()):
        write_json(labels.parent.parent / FOLDER / f"{labels.stem}.json", content)


def read_rows(path: Path, labels: list[Label]) -> list[Label]:
    with located(path):
        content = read_json(path)
        difficult = set(content["difficult"])
        boxes = content.get("upright") or [label.xyxy for label in labels]
        areas = content.get("areas") or [0] * len(labels)
        require(len(boxes) == len(areas) == len(labels), f"{path}: does not fit its label file, which was edited")
        flagged = [
            Label(label.name, _box(box), label.kind, label.corners, number(area) or None)
            for label, box, area in zip(labels, boxes, areas, strict=True)
        ]
        flagged = [label._replace(kind=DIFFICULT) if row in difficult else label for row, label in enumerate(flagged)]
        return flagged + [Label(name and str(name), _box(box), CROWD) for name, box in content["regions"]]


def _box(values: Sequence[object]) -> tuple[float, ...]:
    left, top, right, bottom = map(number, values)
    return left, top, right, bottom


def write_images(folder: Path, pixel_areas: dict[str, float]) -> None:
    """The images' order, which breaks ties of score, and how much each was shrunk, which decides objects' sizes."""
    if list(pixel_areas) != sorted(pixel_areas, key="{}.".format) or set(pixel_areas.values()) != {1}:
        write_json(folder / IMAGES, {"pixel_areas": pixel_areas})


def read_images(folder: Path, listing: Listing) -> None:
    if not (path := folder / IMAGES).is_file():
        return
    with located(path):
        stored = read_json(path).get("pixel_areas", {})
        known = {folded(stem): (at, number(area)) for at, (stem, area) in enumerate(stored.items())}
    places = [(known.get(folded(entry.image.stem), (len(known), 1)), entry) for entry in listing.entries]
    places.sort(key=lambda place: place[0])
    listing.entries = [replace(entry, pixel_area=None if area == 1 else area) for (_, area), entry in places]
    listing.files.add(path)
