"""COCO JSON annotation files, with the turned boxes of CVAT's export."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.core.boxes import CROWD, OBJECT, Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import SHAPE_ERRORS, error_at, flag, identifier, located, lower_keys, number, read_json
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.discovery.image_finder import ImageFinder
from advyolo.datasets.formats.labelme import is_labelme
from advyolo.datasets.labels import Label, fit_to_image, turned, upright
from advyolo.datasets.listing import Catalogue, Entry, Listing, Splits, as_splits

_SECTIONS = {"images", "annotations", "categories"}
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
Record = dict[str, Any]


def read(root: Path, choices: Choices) -> Listing | None:
    """List the annotation file that `root` is, or those in it and up to two folders below."""
    listing = Listing()
    finder = ImageFinder(root, choices.images)
    for path in _json_files(root, choices):
        content = read_json(path)
        if not isinstance(content, dict) or not lower_keys(content).keys() >= _SECTIONS:
            continue
        listing.files.add(path)
        split = folders.split_named_in(*folders.between(root, path), path.absolute().parent.name, path.stem)
        splits = () if path == root else as_splits(split)  # a file that is given as the data is read whole
        try:
            with located(path):
                _add_file(listing, path, lower_keys(content), finder, split, splits, choices)
        except InputError as error:  # the other splits can still be read
            listing.refuse(str(error), splits or None)
    listing.merge_repeats()
    return listing if listing.files else None


def parse_bbox(record: Record, name: str, kind: int = OBJECT) -> Label:
    """Parse the `bbox` of an annotation or a detection."""
    bbox = record["bbox"]
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError("bbox should be [left, top, width, height]")
    left, top, width, height = map(number, bbox)
    return upright(name, left, top, left + width, top + height, kind)


def _json_files(root: Path, choices: Choices) -> list[Path]:
    """List the files that could be COCO's annotations of objects."""
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    files = [path for path in folders.walk(root, {".json"}, 2) if not path.name.lower().startswith(_OTHER_TASKS)]
    return [path for path in choices.pick_label_files(files, root) if not is_labelme(path)]


def _add_file(
    listing: Listing,
    path: Path,
    content: Record,
    finder: ImageFinder,
    split: str | None,
    splits: Splits,
    choices: Choices,
) -> None:
    """Add one annotation file's images to `splits`. The `split` in its name helps to find their folder."""
    categories = _by_id(content["categories"], "categories")
    names = {category_id: _category_name(category) for category_id, category in categories.items()}
    records = _by_id(content["images"], "images")
    labels = _labels_by_image(path, content["annotations"], records, names)
    listing.names = list(dict.fromkeys([*listing.names, *names.values()]))
    file_names = {image_id: str(record["file_name"]) for image_id, record in records.items()}
    found = finder.find_all(path, file_names.values(), split)
    id_of: dict[Path, str] = {}
    for image_id, file_name in file_names.items():
        image = found[file_name]
        if id_of.setdefault(image, image_id) != image_id:
            raise InputError(f"{path}: the ids {id_of[image]} and {image_id} are both the image {image}")
        stated_size = records[image_id].get("width"), records[image_id].get("height")
        read_labels = partial(_fitted, labels[image_id], stated_size, f"{path}, image {file_name}", choices)
        listing.entries.append(Entry(image, read_labels, splits, annotation_file=path))
    subset = path.stem.lower()
    listing.subsets.setdefault(subset, set()).update(id_of)
    images = {image_id: image for image, image_id in id_of.items()}
    listing.catalogues.append(Catalogue(path, (*splits, subset), images, names))


def _by_id(records: list[Record], what: str) -> dict[str, Record]:
    by_id = {identifier(record["id"]): record for record in map(lower_keys, records)}
    if len(by_id) < len(records):
        raise ValueError(f"two {what} have the same id")
    return by_id


def _category_name(category: Record) -> str:
    name = "" if category["name"] is None else str(category["name"]).strip()
    if not name:
        raise ValueError(f"category {category['id']} has no name")
    return name


def _labels_by_image(
    path: Path, annotations: list[Record], images: dict[str, Record], names: dict[str, str]
) -> dict[str, list[Label]]:
    """Parse the annotations, and group them by the id of their image."""
    labels = defaultdict(list)
    for count, annotation in enumerate(map(lower_keys, annotations), 1):
        try:
            image_id = identifier(annotation["image_id"])
            category_id = identifier(annotation["category_id"])
            if image_id not in images or category_id not in names:
                raise ValueError(f"image_id {image_id} or category_id {category_id} is not declared")
            labels[image_id].append(_parse_annotation(annotation, names[category_id]))
        except SHAPE_ERRORS as error:
            raise error_at(f"{path}, annotation {count}", error) from error
    return labels


def _parse_annotation(annotation: Record, name: str) -> Label:
    """Parse one object or crowd region."""
    kind = CROWD if flag(annotation.get("iscrowd")) else OBJECT
    box = turned(parse_bbox(annotation, name, kind), _cvat_rotation(annotation))
    area = number(annotation.get("area") or 0.0)  # some tools leave it 0 or empty
    return Label(name, box.xyxy, kind, box.corners, area if area > 0 else None)


def _cvat_rotation(annotation: Record) -> float:
    """Return the degrees by which CVAT turns a rectangle. The `bbox` of any other shape encloses it as it lies."""
    attributes = annotation.get("attributes")
    if not isinstance(attributes, dict):
        return 0
    outlines = annotation.get("segmentation")
    is_rectangle = not outlines or (isinstance(outlines, list) and len(outlines) == 1 and len(outlines[0]) == 8)
    return number(lower_keys(attributes).get("rotation") or 0) if is_rectangle else 0


def _fitted(
    labels: list[Label], stated_size: tuple[Any, Any], where: str, choices: Choices, size: Size, notes: list[str]
) -> list[Label]:
    return fit_to_image(labels, stated_size, size, where, choices)
