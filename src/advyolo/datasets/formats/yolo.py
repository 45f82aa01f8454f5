"""YOLO folders: boxes, oriented boxes, polygons or poses, described by `data.yaml`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from advyolo.core import limits
from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import number, read_rows, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, unread_files
from advyolo.datasets.formats import dota, flags, yolo_description as description
from advyolo.datasets.formats.yolo_description import Description
from advyolo.datasets.listing import Entry, Label, LabelReader, Listing, Splits, polygon, upright

_OVERHANG = 0.5  # corners of oriented boxes may lie outside the image, but pixels are never this small
_POSE_SAMPLES = 20
Row = tuple[int, tuple[float, ...]]


def read(root: Path, choices: Choices) -> Listing | None:
    listing = Listing()
    if (about := description.read(root, listing)) is None:
        return None
    splits: dict[Path, Splits] = defaultdict(tuple)
    for part, images in about.parts:
        for image in images:
            split = part or folders.SPLITS.get(image.parent.name.lower())
            splits[image] += (split,) if split and split not in splits[image] else ()
    by_folder = defaultdict(list)
    for image in splits:
        by_folder[image.parent].append(image)
    entries: dict[Path, Entry] = {}
    for folder, images in by_folder.items():
        found, reader = _label_files(listing, about, folder, {image: splits[image] for image in images}, choices)
        entries |= {image: Entry(image, partial(reader, file), splits[image]) for image, file in found.items()}
    for image in splits:
        if image in entries:
            listing.entries.append(entries[image])
        else:
            listing.add_unlabelled(image, splits[image], choices.missing_labels or "empty")
    flags.read_images(about.folder, listing)
    return listing


def _label_files(
    listing: Listing, about: Description, images: Path, wanted: dict[Path, Splits], choices: Choices
) -> tuple[dict[Path, Path], LabelReader]:
    """The label files of some images in one folder, and their reader. What is amiss there goes to the listing."""
    folder = images
    flagged = None
    is_dota = False
    if top := next((p for p in (images, *images.parents) if p.name.lower() == "images"), None):
        below = images.relative_to(top)
        flagged = folders.find(top.parent, f"{flags.FOLDER}/{below}")
        if labels := folders.find(top.parent, f"labels/{below}", f"labelTxt/{below}"):
            folder = labels
            is_dota = labels.parts[len(top.parts) - 1].lower() == "labeltxt"
    files = {path.stem: path for path in folders.walk(folder, {".txt"}, 0)}
    flag_files = {path.stem: path for path in folders.walk(flagged, {".json"}, 0)} if flagged else {}
    partner = folders.partners({image.stem for image in (*folders.images(images, 0), *wanted)}, files)
    found = {image: files[partner[image.stem]] for image in wanted if image.stem in partner}
    every = tuple({split for splits in wanted.values() for split in splits})
    orphans = sorted(
        files[stem] for stem in files.keys() - set(partner.values()) if unread_files.has_boxes(files[stem])
    )
    for path in orphans:
        listing.add_orphan(path, every)
    owners = {file: image for image, file in found.items()}
    for image, splits in wanted.items():
        if image in found and (other := owners[found[image]]) != image:
            listing.refuse(f"{image}: has the same stem as {other.name}, so labels cannot tell them apart", splits)
        elif image not in found and orphans and not choices.missing_labels and folders.is_read(image):
            listing.refuse(
                f"{image}: has no label file, while {orphans[0]} has no image; "
                "if neither was renamed, say what the image is with --missing-labels empty or skip",
                splits,
            )
    listing.files |= {*files.values(), *flag_files.values()}
    ours = (about.folder / unread_files.PROVENANCE).is_file()
    if not (is_dota or flagged or ours or about.task or about.pose_values) and _are_poses(
        list(found.values())[:_POSE_SAMPLES]
    ):
        listing.refuse(
            f"{folder}: its rows could be boxes with keypoints, or polygons; "
            "in data.yaml, give kpt_shape for the first or `task: segment` for the second",
            every,
        )
    return found, dota.read_labels if is_dota else partial(_labels, about, flag_files, ours)


def _labels(
    about: Description, flag_files: dict[str, Path], ours: bool, path: Path, size: Size, notes: list[str]
) -> list[Label]:
    """The rows of our own copies stand as they are, since other formats may repeat a box or overhang the image."""
    flagged = flag_files.get(path.stem)
    rows = read_rows(path, partial(_row, about, not (ours or flagged)), notes)
    if not (ours or flagged) and len(once := list(dict.fromkeys(rows))) < len(rows):
        notes.append(f"{path}: {len(rows) - len(once)} of its rows repeat others, and are dropped as Ultralytics does")
        rows = once
    labels = [_label(about.names[index] if about.names else str(index), values, size) for index, values in rows]
    return flags.read_rows(flagged, labels) if flagged else labels


def _row(about: Description, bounded: bool, fields: list[str]) -> Row:
    if about.pose_values and len(fields) != 5:
        if len(fields) != 5 + about.pose_values:
            raise ValueError(
                f"expected a class, a box and {about.pose_values} values of keypoints: {len(fields)} values"
            )
        fields = fields[:5]
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise ValueError(f"expected a class and then x y width height, or a polygon, but found {len(fields)} values")
    count = len(about.names) or limits.CLASSES
    if not 0 <= (label := whole(fields[0])) < count:
        raise ValueError(f"class {label} is not among 0 to {count - 1}")
    values = tuple(map(number, fields[1:]))
    if bounded and (min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG):
        raise ValueError("coordinates should be fractions of the image, from 0 to 1")
    if len(values) == 4 and min(values[2:]) < 0:
        raise ValueError("the box has a negative width or height")
    return label, values


def _label(name: str, values: Sequence[float], size: Size) -> Label:
    pixels = [value * size[i % 2] for i, value in enumerate(values)]
    if len(pixels) > 4:
        return polygon(name, pixels)
    x, y, width, height = pixels
    return upright(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _are_poses(files: list[Path]) -> bool:
    """Whether all rows are of one length, and half or more read well as a box with points in it."""
    rows: list[list[float]] = []
    for path in files:
        with suppress(InputError):  # which is raised when the file's turn comes
            rows += read_rows(path, lambda fields: [number(field) for field in fields[1:]], [])
        if (lengths := set(map(len, rows))) and (len(lengths) > 1 or min(lengths) <= 4):
            return False
    return 2 * sum(_is_pose(row, 2) or _is_pose(row, 3) for row in rows) >= len(rows) > 0


def _is_pose(row: list[float], step: int) -> bool:
    if (len(row) - 4) % step or (step == 3 and not set(row[6::3]) <= {0, 1, 2}):
        return False
    x, y, width, height = row[:4]

    def inside(across: float, down: float) -> bool:
        return abs(across - x) <= 0.6 * width and abs(down - y) <= 0.6 * height

    points = [point for point in zip(row[4::step], row[5::step], strict=True) if max(point) > 0]
    rectangle = len(row) == 8 and abs(x + row[4] - width - row[6]) + abs(y + row[5] - height - row[7]) < 0.01
    return all(inside(*point) for point in points) and (step == 3 or not (rectangle or inside(width, height)))
