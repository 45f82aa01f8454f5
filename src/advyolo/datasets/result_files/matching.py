"""Matching the names in a results file to a dataset's images and classes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from advyolo.core.boxes import Boxes, Size, overlaps
from advyolo.core.classes import ClassMap, positions
from advyolo.core.errors import InputError, require
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery import folders
from advyolo.datasets.discovery.path_index import PathIndex
from advyolo.datasets.labels import Label


class ImageName(NamedTuple):
    """How a detection names its image: by an id, and in some files by a file name too."""

    id: str
    file_name: str = ""

    @property
    def text(self) -> str:
        """The more telling of the two."""
        return self.file_name or self.id


class Detection(NamedTuple):
    """One row of a results file. The name of its `box` is its category, as the file writes it."""

    image: ImageName
    box: Label
    score: float


def images_by_name(path: Path, detections: list[Detection], dataset: Dataset) -> dict[ImageName, Path | None]:
    """Find the image that each name stands for, in any split, or None if the dataset lacks it.

    A stem that two splits share means the scored split's image, unless the file also covers other splits.
    """
    boxes_of = defaultdict(list)
    for detection in detections:
        boxes_of[detection.image].append(detection.box)
    candidates = _candidates({name.text for name in boxes_of}, dataset)
    truths = {sample.image.path: sample.boxes for sample in dataset.samples}
    in_split = {image for image, sample_id in dataset.every_image.items() if sample_id}
    covers_other_splits = any(images and in_split.isdisjoint(images) for images in candidates.values())
    found: dict[ImageName, Path | None] = {}
    for name, boxes in boxes_of.items():
        anywhere = candidates[name.text]
        here = [image for image in anywhere if image in in_split]
        rivals = anywhere if covers_other_splits else here
        if here and len(rivals) > 1:
            found[name] = _settle_by_boxes(path, name, boxes, rivals, truths)
        else:
            found[name] = next(iter(here or anywhere), None)
    return found


def _candidates(names: Collection[str], dataset: Dataset) -> dict[str, list[Path]]:
    """List the images, of any split, that each name fits: as our own id, as a number, or as the end of a path."""
    if not names:
        return {}
    by_own_id = {}
    by_number = defaultdict(list)
    for image, sample_id in dataset.every_image.items():
        if sample_id != folders.readable(image.stem):
            by_own_id[sample_id] = [image]
        if image.stem.isdecimal():  # tools write the stem 007 as the number 7
            by_number[str(int(image.stem))].append(image)
    index = PathIndex(dataset.every_image, by_stem=True)
    return {
        name: by_own_id.get(name) or by_number[name] or index.find(name).files or by_number[name.lstrip("0")]
        for name in names
    }


def _settle_by_boxes(
    path: Path, name: ImageName, boxes: list[Label], rivals: list[Path], truths: dict[Path, Boxes]
) -> Path:
    """Choose the one rival on whose objects all the boxes lie, and otherwise ask. `truths` has the scored images."""
    detected = Boxes.of([box.xyxy for box in boxes], [0] * len(boxes))
    fitting = []
    for image in rivals:
        if image not in truths or (overlaps(detected, truths[image]).max(1, initial=0) >= 0.5).all():
            fitting.append(image)
    if len(fitting) == 1 and fitting[0] in truths:
        return fitting[0]
    first, second = rivals[:2]
    telling_parts = 3 if first.parent.name == second.parent.name else 2
    raise InputError(
        f"{path}: the image {name.text!r} could be {first} or {second}; "
        f"add its folder to its name (in COCO's, to image_id or file_name), as in "
        f"{'/'.join(first.parts[-telling_parts:])!r}"
    )


def class_numbers(path: Path, names: Mapping[str, str], dataset: Dataset, class_map: ClassMap) -> dict[str, int]:
    """Return the number of the dataset's class for each category, or -1. `names` gives each category's class name."""
    renamed = {category: class_map.rename(name) for category, name in names.items()}
    numbers = dict(zip(renamed, positions(list(renamed.values()), dataset.names).tolist(), strict=True))
    foreign = [category for category, number in numbers.items() if number < 0 and renamed[category]]
    detected = set(numbers.values())
    undetected = [name for number, name in enumerate(dataset.names) if dataset.counts[name] and number not in detected]
    # A detector may know more classes than the data, or never find one; both at once suggests a misnamed class.
    if foreign and undetected:
        raise InputError(
            f"{path}: has the class {foreign[0]!r}, which the data lacks, but no detection of {undetected[0]!r}; "
            "rename with --class-map OLD=NEW, or drop a class with --class-map OLD="
        )
    require(not numbers or max(detected) >= 0, f"{path}: none of its classes are in {dataset.path}")
    return numbers


def boxes_by_sample(
    path: Path,
    detections: list[Detection],
    images: Mapping[ImageName, Path | None],
    classes: Mapping[str, int],
    dataset: Dataset,
) -> list[Boxes]:
    """Gather each sample's detections, given the image of each name and the class number of each category."""
    by_image = defaultdict(list)
    for detection in detections:
        by_image[images[detection.image]].append(detection)
    found = [_as_boxes(by_image[sample.image.path], classes, sample.image.size) for sample in dataset.samples]
    require(
        not detections or any(found), f"{path}: none of its images are in split {dataset.split!r} of {dataset.path}"
    )
    if unknown := [name.text for name, image in images.items() if image is None]:
        doubt = f"{path}: {len(unknown)} of its images are not in {dataset.path}, such as {unknown[0]!r}"
        for sample, boxes in zip(dataset.samples, found, strict=True):
            if len(sample.boxes) and not boxes:  # it may be one of them, under another name
                raise InputError(f"{doubt}, while {sample.id!r} has no detections; rename or remove them")
        log.warning("%s", doubt)
    return [boxes[boxes.labels >= 0] for boxes in found]


def _as_boxes(detections: list[Detection], classes: Mapping[str, int], size: Size) -> Boxes:
    """Build one image's boxes. The upright boxes around oriented ones are clipped to the image, as labels are."""
    boxes = [detection.box for detection in detections]
    xyxy = [box.xyxy for box in boxes]
    labels = [classes[str(box.name)] for box in boxes]
    scores = [detection.score for detection in detections]
    corners = [box.corners for box in boxes if box.corners]
    if boxes and len(corners) == len(boxes):
        return Boxes.of(xyxy, labels, scores, corners=corners).clipped(size)
    return Boxes.of(xyxy, labels, scores)
