"""A COCO results file: the detections of a model that ran elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from advyolo.core import limits
from advyolo.core.boxes import Boxes, Size, overlaps
from advyolo.core.classes import positions
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import identifier, located, lower_keys, number, read_json
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery import folders
from advyolo.datasets.formats import coco
from advyolo.datasets.listing import Catalogue, Label, polygon, rotated
from advyolo.datasets.reading import DatasetReader

T = TypeVar("T")
Row = dict[str, Any]
Name = tuple[str, str]  # an image's id, and its file name if the row has one
_OWN_KEYS = {"image_id", "category_id", "score"}
_ULTRALYTICS_KEYS = [{"rbox", "poly"}, {"file_name", "rbox", "poly"}, {"file_name", "bbox"}]


def read_results(path: Path, dataset: Dataset, source: DatasetReader) -> list[Boxes]:
    """Each sample's detections.

    With COCO annotations, ids are theirs. Otherwise `image_id` is the file's stem, and since a bare number would be a
    guess, the class is named by `category_name` or by a class map from the number.
    """
    rows = _rows(path)
    parsed = []
    for count, row in enumerate(rows, 1):
        with located(f"{path}, detection {count}"):
            image = identifier(row["image_id"]), str(row.get("file_name") or "")
            parsed.append((image, _label(row), number(row["score"])))
    written = defaultdict(list)
    for image, label, _ in parsed:
        written[image].append(label)
    images, catalogues = _images(path, written, dataset)
    categories = dict.fromkeys(str(label.name) for _, label, _ in parsed)
    named = {str(row["category_name"]) for row in rows if row.get("category_name")}
    numbered = _numbered(
        path, [category for category in categories if category not in named], rows, dataset, source, catalogues
    )
    classes = _classes(
        path, {category: numbered.get(category, category) for category in categories}, named, dataset, source
    )
    found = defaultdict(list)
    for image, label, score in parsed:
        found[images[image]].append((label, classes[str(label.name)], score))
    every = [_boxes(found[sample.image.path], sample.image.size) for sample in dataset.samples]
    require(not rows or any(every), f"{path}: none of its images are in split {dataset.split!r} of {dataset.path}")
    if unknown := [file or name for (name, file), image in images.items() if image is None]:
        doubt = f"{path}: {len(unknown)} of its images are not in {dataset.path}, such as {unknown[0]!r}"
        bare = next((s for s, boxes in zip(dataset.samples, every, strict=True) if len(s.boxes) and not boxes), None)
        require(not bare, f"{doubt}, while {bare and bare.id!r} has no detections; rename or remove them")
        log.warning("%s", doubt)
    return [boxes[boxes.labels >= 0] for boxes in every]


def spellings_in(path: Path) -> list[str]:
    """The classes that it names."""
    return list(dict.fromkeys(str(row["category_name"]) for row in _rows(path) if row.get("category_name")))


def _rows(path: Path) -> list[Row]:
    rows = read_json(path)
    require(
        isinstance(rows, list) and all(isinstance(r, dict) for r in rows), f"{path}: should be a list of detections"
    )
    return list(map(lower_keys, rows))


def _label(row: Row) -> Label:
    category = str(row.get("category_name") or identifier(row["category_id"]))
    if "poly" in row:
        if len(row["poly"]) != 8:
            raise ValueError("poly should be the x and y of four corners")
        return polygon(category, [number(value) for value in row["poly"]])
    if "rbox" in row:
        x, y, width, height, angle = map(number, row["rbox"])
        return rotated(category, x, y, width, height, angle)
    return coco.box_of(row, category)


def _boxes(found: list[tuple[Label, int, float]], size: Size) -> Boxes:
    labels, classes, scores = zip(*found, strict=True) if found else ((), (), ())
    oriented = labels and all(label.corners for label in labels)
    boxes = Boxes.of(
        [b.xyxy for b in labels], classes, scores, corners=[b.corners for b in labels] if oriented else None
    )
    return boxes.clipped(size) if oriented else boxes


def _images(
    path: Path, written: dict[Name, list[Label]], dataset: Dataset
) -> tuple[dict[Name, Path | None], Sequence[Catalogue]]:
    """The image that each id and file name stands for, and the annotation files whose ids they are, if any."""
    scored = {sample.image.path for sample in dataset.samples}
    holding = [c for c in dataset.catalogues if any(image.absolute() in scored for image in c.images.values())]
    catalogues = [catalogue for catalogue in holding if dataset.split in catalogue.splits] or holding
    named = {file or name: labels for (name, file), labels in written.items() if file or not catalogues}
    by_name = _by_name(path, named, dataset)
    if not catalogues:
        return {(name, file): by_name[file or name] for name, file in written}, ()
    by_id = {key: _agreed(path, "image_id", key[0], catalogues, lambda c: c.images) for key in written if not key[1]}
    if missing := next((name for (name, _), image in by_id.items() if image is None), None):
        raise InputError(f"{path}: image_id {missing} is not in {' or '.join(str(c.path) for c in catalogues)}")
    files = {(name, file): by_name[file] for name, file in written if file}
    theirs = all(
        any(name in c.images and c.images[name].absolute() == image for c in catalogues)
        for (name, _), image in files.items()
    )
    return {key: image and image.absolute() for key, image in by_id.items()} | files, catalogues if theirs else ()


def _agreed(
    path: Path, what: str, key: str, catalogues: Sequence[Catalogue], table: Callable[[Catalogue], Mapping[str, T]]
) -> T | None:
    meanings = {table(catalogue)[key]: catalogue.path for catalogue in catalogues if key in table(catalogue)}
    if len(meanings) > 1:
        both = " and ".join(f"{meaning} in {file}" for meaning, file in meanings.items())
        raise InputError(f"{path}: {what} {key} is {both}; choose with --split, or give one of those as the data")
    return next(iter(meanings), None)


def _by_name(path: Path, named: dict[str, list[Label]], dataset: Dataset) -> dict[str, Path | None]:
    """A stem that two splits share means this split's image, unless the file also covers other splits."""
    every = dataset.every_image
    candidates = _candidates(named, dataset)
    truths = {sample.image.path: sample.boxes for sample in dataset.samples}
    wider = any(images and not any(map(every.get, images)) for images in candidates.values())
    found: dict[str, Path | None] = {}
    for name, images in candidates.items():
        here = [image for image in images if every[image]]
        if here and len(rivals := images if wider else here) > 1:
            here = [image for image in rivals if image not in truths or _all_on_objects(named[name], truths[image])]
            example = "/".join(rivals[0].parts[-2 - (rivals[0].parent.name == rivals[1].parent.name) :])
            require(
                len(here) == 1 and here[0] in truths,
                f"{path}: the image {name!r} could be {rivals[0]} or {rivals[1]}; "
                f"add its folder to image_id or file_name, as in {example!r}",
            )
        found[name] = next(iter(here or images), None)
    return found


def _candidates(names: Collection[str], dataset: Dataset) -> dict[str, list[Path]]:
    """The images, of any split, that each name fits: as our own id, as the end of a path, or as a number."""
    every = dataset.every_image if names else {}
    ids = {own: [image] for image, own in every.items() if own != folders.readable(image.stem)}
    tails = folders.Tails(every, stems=True)
    unpadded = defaultdict(list)
    for image in every:
        if image.stem.isdecimal():  # tools write the stem 007 as the number 7
            unpadded[str(int(image.stem))].append(image)
    return {
        name: ids.get(name) or unpadded.get(name) or tails.find(name)[1] or unpadded.get(name.lstrip("0"), [])
        for name in names
    }


def _all_on_objects(labels: list[Label], truth: Boxes) -> bool:
    found = Boxes.of([label.xyxy for label in labels], [0] * len(labels))
    return bool((overlaps(found, truth).max(1, initial=0) >= 0.5).all())


def _numbered(
    path: Path,
    ids: list[str],
    rows: list[Row],
    dataset: Dataset,
    source: DatasetReader,
    catalogues: Sequence[Catalogue],
) -> dict[str, str]:
    """The names that the dataset gives to category numbers."""
    if catalogues:
        names = {key: _agreed(path, "category_id", key, catalogues, lambda c: c.categories) for key in ids}
        return {key: name for key, name in names.items() if name}
    keys = rows[0].keys() - _OWN_KEYS if rows else set()
    mapped = any(old.isdecimal() for old in source.class_map.written) and dataset.declared
    if dataset.format != "yolo" or keys not in _ULTRALYTICS_KEYS or mapped or not all(map(str.isdecimal, ids)):
        return {}
    # Ultralytics validates in the order of data.yaml. It counted from 0, and from 1 before it wrote file names.
    count = len(dataset.declared) or max(map(int, ids)) + 1
    from_one = "file_name" in keys or str(count) in ids
    if from_one == ("0" in ids):
        return {}
    order = dataset.declared or [str(index) for index in range(min(count, limits.CLASSES))]
    return {str(key): name for key, name in enumerate(order, int(from_one))}


def _classes(
    path: Path, names: dict[str, str], named: set[str], dataset: Dataset, source: DatasetReader
) -> dict[str, int]:
    """The dataset's class for each category, or -1."""
    renamed = {category: source.class_map.rename(name) for category, name in names.items()}
    labels = dict(zip(renamed, positions(list(renamed.values()), dataset.names).tolist(), strict=True))
    strange = [category for category, label in labels.items() if label < 0 and renamed[category]]
    for key in strange:
        is_bare = key.isdecimal() and key not in named and renamed[key] == key
        require(not is_bare, f"{path}: category_id {key} names no class; add --class-map {key}=NAME")
    # A detector may know more classes than the data, or never find one; both at once suggests a misnamed class.
    unseen = [name for at, name in enumerate(dataset.names) if dataset.counts[name] and at not in labels.values()]
    if strange and unseen:
        raise InputError(
            f"{path}: has the class {strange[0]!r}, which the data lacks, but no detection of {unseen[0]!r}; "
            "rename with --class-map OLD=NEW, or drop a class with --class-map OLD="
        )
    require(not labels or max(labels.values()) >= 0, f"{path}: none of its classes are in {dataset.path}")
    return labels
