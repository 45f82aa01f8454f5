"""A COCO results file: a JSON list of detections, with `bbox`, or `poly` or `rbox` for oriented boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from advyolo.core import limits
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassMap, plain
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import SHAPE_ERRORS, error_at, identifier, lower_keys, number, read_json
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.formats.coco import parse_bbox
from advyolo.datasets.labels import Label, polygon, rotated
from advyolo.datasets.listing import Catalogue
from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.result_files.matching import Detection, ImageName, boxes_by_sample, class_numbers, images_by_name

T = TypeVar("T")
Row = dict[str, Any]
_COMMON_KEYS = {"image_id", "category_id", "score"}
_ULTRALYTICS_KEYS = [{"rbox", "poly"}, {"file_name", "rbox", "poly"}, {"file_name", "bbox"}]  # besides those


@dataclass(frozen=True)
class CocoResults:
    """The detections in a COCO results file.

    On a COCO dataset, ids are those of its annotations. Otherwise `image_id` is an image's stem, and the class is named
    by `category_name` or by a class map from the number, since a bare number would be a guess.
    """

    path: Path

    @property
    def name(self) -> str:
        """What to call it among the targets."""
        return self.path.stem

    @property
    def class_names(self) -> list[str]:
        """The classes that it gives by name."""
        return list(dict.fromkeys(str(row["category_name"]) for row in self._rows if row.get("category_name")))

    def boxes(self, dataset: Dataset, reader: DatasetReader) -> list[Boxes]:
        """Return the detections on each of the dataset's samples."""
        detections = self._detections()
        images, catalogues = self._images(detections, dataset)
        categories = list(dict.fromkeys(str(detection.box.name) for detection in detections))
        named = set(self.class_names)
        ids = [category for category in categories if category not in named]
        name_of_id = self._names_of_ids(ids, catalogues, dataset, reader.class_map)
        names = {category: name_of_id.get(category, category) for category in categories}
        data_classes = set(map(plain, dataset.names))
        for key in ids:
            is_bare_number = key.isdecimal() and reader.class_map.rename(names[key]) == key
            if is_bare_number and plain(key) not in data_classes:
                raise InputError(f"{self.path}: category_id {key} names no class; add --class-map {key}=NAME")
        classes = class_numbers(self.path, names, dataset, reader.class_map)
        return boxes_by_sample(self.path, detections, images, classes, dataset)

    @cached_property
    def _rows(self) -> list[Row]:
        rows = read_json(self.path)
        is_list_of_rows = isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
        require(is_list_of_rows, f"{self.path}: should be a list of detections")
        return list(map(lower_keys, rows))

    def _detections(self) -> list[Detection]:
        """Parse the rows."""
        detections = []
        for count, row in enumerate(self._rows, 1):
            try:
                image = ImageName(identifier(row["image_id"]), str(row.get("file_name") or ""))
                detections.append(Detection(image, _parse_box(row), number(row["score"])))
            except SHAPE_ERRORS as error:
                raise error_at(f"{self.path}, detection {count}", error) from error
        return detections

    def _images(
        self, detections: list[Detection], dataset: Dataset
    ) -> tuple[dict[ImageName, Path | None], Sequence[Catalogue]]:
        """Return the image that each name stands for, and the annotation files whose ids the results use, if any."""
        catalogues = _catalogues_of_split(dataset)
        if not catalogues:
            return images_by_name(self.path, detections, dataset), ()
        with_file_names = [detection for detection in detections if detection.image.file_name]
        images = images_by_name(self.path, with_file_names, dataset)
        uses_their_ids = all(_has_id(catalogues, name.id, image) for name, image in images.items())
        tables = {catalogue.path: catalogue.images for catalogue in catalogues}
        for name in dict.fromkeys(detection.image for detection in detections):
            if not name.file_name:
                image = self._look_up("image_id", name.id, tables)
                if image is None:
                    raise InputError(f"{self.path}: image_id {name.id} is not in {' or '.join(map(str, tables))}")
                images[name] = image.absolute()
        return images, catalogues if uses_their_ids else ()

    def _look_up(self, field: str, key: str, tables: Mapping[Path, Mapping[str, T]]) -> T | None:
        """Return what an id means in the annotation files that have it, and ask if they disagree."""
        meanings = {table[key]: file for file, table in tables.items() if key in table}
        if len(meanings) > 1:
            both = " and ".join(f"{meaning} in {file}" for meaning, file in meanings.items())
            raise InputError(
                f"{self.path}: {field} {key} is {both}; choose with --split, or give one of those as the data"
            )
        return next(iter(meanings), None)

    def _names_of_ids(
        self, ids: list[str], catalogues: Sequence[Catalogue], dataset: Dataset, class_map: ClassMap
    ) -> dict[str, str]:
        """Return the class names that the dataset gives to category ids, where it gives any."""
        if catalogues:
            tables = {catalogue.path: catalogue.categories for catalogue in catalogues}
            names = {key: self._look_up("category_id", key, tables) for key in ids}
            return {key: name for key, name in names.items() if name}
        if not ids or not all(map(str.isdecimal, ids)) or dataset.format != "yolo":
            return {}
        keys = self._rows[0].keys() - _COMMON_KEYS
        user_maps_ids = dataset.declared and any(old.isdecimal() for old in class_map.written)
        if keys not in _ULTRALYTICS_KEYS or user_maps_ids:
            return {}
        return _ultralytics_names(ids, "file_name" in keys, dataset.declared)


def _parse_box(row: Row) -> Label:
    """Parse a detection's box, and name it by its category."""
    category = str(row.get("category_name") or identifier(row["category_id"]))
    if "poly" in row:
        if len(row["poly"]) != 8:
            raise ValueError("poly should be the x and y of four corners")
        return polygon(category, [number(value) for value in row["poly"]])
    if "rbox" in row:
        x, y, width, height, angle = map(number, row["rbox"])
        return rotated(category, x, y, width, height, angle)
    return parse_bbox(row, category)


def _catalogues_of_split(dataset: Dataset) -> list[Catalogue]:
    """Choose the annotation files whose ids apply: the split's own, or else all that hold some of its images."""
    scored = {sample.image.path for sample in dataset.samples}
    holding = []
    of_split = []
    of_whole_split = []  # test.json, and not test_inshore.json beside it
    for catalogue in dataset.catalogues:
        images = {image.absolute() for image in catalogue.images.values()}
        if images & scored:
            holding.append(catalogue)
            if dataset.split in catalogue.splits:
                of_split.append(catalogue)
                if images >= scored:
                    of_whole_split.append(catalogue)
    return of_whole_split or of_split or holding


def _has_id(catalogues: Sequence[Catalogue], image_id: str, image: Path | None) -> bool:
    return any(image_id in each.images and each.images[image_id].absolute() == image for each in catalogues)


def _ultralytics_names(ids: list[str], has_file_names: bool, declared: Sequence[str]) -> dict[str, str]:
    """Name the ids of Ultralytics' `predictions.json` in the order of `data.yaml`, if they show where they start.

    Ultralytics first counted from 0, and has counted from 1 since before it wrote file names.
    """
    class_count = len(declared) or max(map(int, ids)) + 1
    counts_from_one = has_file_names or str(class_count) in ids
    counts_from_zero = "0" in ids
    if counts_from_one == counts_from_zero:
        return {}
    names = declared or [str(index) for index in range(min(class_count, limits.CLASSES))]
    return {str(key): name for key, name in enumerate(names, 1 if counts_from_one else 0)}
