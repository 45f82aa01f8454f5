"""Images, and files that look like labels, though the format that was read does not account for them."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from advyolo.core.parsing import read_head
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.listing import Listing

PROVENANCE = "attack.json"
_ROWS = {".txt", ".csv", ".tsv", ".dat", ".idl", ".label", ".labels", ".ann", ".gt"}
_TREES = {".xml", ".json", ".jsonl", ".ndjson", ".manifest", ".odgt"}
_VECTORS = {".geojson", ".geojsonl", ".shp", ".gpkg", ".kml", ".kmz", ".gml", ".fgb", ".tfrecord", ".record"}
_TABLES = {".mat", ".xlsx", ".xls", ".ods", ".parquet", ".pkl", ".pickle", ".npy", ".npz", ".h5"}
_NUMBER = r"-?\d*[.,]?\d++"
_ROW = re.compile(rf"(?<![\w.])(?:{_NUMBER}[ \t,;|()\[\]\"]++){{3}}{_NUMBER}")
_ARRAY = re.compile(rf"\[\s*+(?:{_NUMBER}\s*+,\s*+){{3}}{_NUMBER}")
_BOX_WORDS = re.compile(
    r"(?<![a-z])(b?box(es)?|bounding.?box(es)?|(ro)?bndbox|x.?min|xtl|x1|points|polygon|vertices|coordinates|"
    r"shape_attributes|rectanglelabels|encodedpixels|file_?name(?=\"))(?![a-z])"
)


def has_boxes(path: Path) -> bool:
    """By a look at its start."""
    suffix = path.suffix.lower()
    if suffix in _VECTORS | _TABLES or not path.is_file():
        return suffix in _VECTORS or pairing.likeness(path.parent.name, path.stem) < 0
    head = read_head(path)
    if suffix in _TREES:
        return bool(_ARRAY.search(head) or (_BOX_WORDS.search(head) and re.search(r"\d", head)))
    return bool(_ROW.search(head) or (suffix != ".txt" and _BOX_WORDS.search(head)))


def find(root: Path, listing: Listing) -> tuple[list[Path], list[Path]]:
    """Files that hold boxes or bear an image's stem, and images. A single file that is given as the data has none."""
    real = cache(Path.resolve)  # a description may reach the same folder by another path
    images = [entry.image for entry in listing.entries]
    known = {(real(path.parent), path.name) for path in (*listing.files, *listing.passed_over, *images)}
    found = folders.walk(root, _ROWS | _TREES | _VECTORS | _TABLES | folders.READ_SUFFIXES)
    left = [path for path in found if (real(path.parent), path.name) not in known and path.name != PROVENANCE]
    pictures = {path for path in left if path.suffix.lower() in folders.READ_SUFFIXES}
    stems = {folders.folded(image.stem) for image in images} if left else set()
    labels = [path for path in left if path not in pictures and (folders.folded(path.stem) in stems or has_boxes(path))]
    return labels, sorted(pictures)


def masks(root: Path, listing: Listing) -> list[Path]:
    """Images in a folder such as `masks`, which have the stems of others."""
    images = [entry.image for entry in listing.entries]
    marked = {image for image in images if pairing.likeness(*folders.below(image, root)) < 0}
    stems = {image.stem for image in images if image not in marked}
    return sorted(image for image in marked if image.stem in stems)


def name(root: Path, unread_files: list[Path], listing: Listing, format: str) -> None:
    """Add one remark for each folder of them. Labels outside any split concern every split."""
    groups = defaultdict(list)
    for path in unread_files:
        groups[path.parent, path.suffix.lower()].append(path)
    for (_, suffix), (first, *others) in groups.items():
        is_image = suffix in folders.READ_SUFFIXES
        split = folders.split_named_in(*folders.below(first, root), "" if others or is_image else first.stem)
        what = "is an image" if is_image else "looks like labels"
        more = f", like {len(others)} more beside it" if others else ""
        text = f"{first}: {what}{more}, but is not read as part of {format}"
        listing.note(text, (split,) if split else () if is_image else None)


def name_those_beside(root: Path, listing: Listing) -> None:
    """Labels next to the image, or the folder of images, that was given as the data."""
    near = root.absolute().parent
    marks = [Path(entry.path) for entry in folders.children(near) if pairing.likeness(entry.name) < 0]
    places = [near] if root.is_file() else marks if pairing.likeness(root.absolute().name) > 0 else []
    stems = {folders.folded(entry.image.stem) for entry in listing.entries}
    found = (path for place in places for path in folders.walk(place, _ROWS | _TREES | _VECTORS, int(root.is_dir())))
    if first := next((path for path in found if folders.folded(path.stem) in stems), None):
        listing.note(
            f"{first}: looks like labels, but lies outside the data; to read it, give a folder that holds both"
        )


def refuse_for_validation(root: Path, unread_files: list[Path], listing: Listing) -> None:
    """Otherwise the training images would be scored in its place."""
    present = {split for entry in listing.entries for split in entry.splits}
    for path in unread_files if "train" in present and "val" not in present else ():
        if folders.split_named_in(*folders.below(path, root), path.stem) == "val" and has_boxes(path):
            cause = (
                f"{path}: looks like the labels of val, but cannot be read; mend it, or ignore it by giving --format"
            )
            listing.refuse(cause, ("val",))


def refuse_for_the_unlabelled(unread_files: list[Path], listing: Listing) -> None:
    """An image without a label file is not empty if its labels lie elsewhere."""
    bare = {folders.folded(entry.image.stem): entry for entry in listing.entries if entry.labels is None}
    for path in unread_files:
        entry = bare.get(folders.folded(path.stem))
        split = folders.split_named_in(path.parent.name)
        if entry and (not split or not entry.splits or split in entry.splits) and has_boxes(path):
            listing.refuse(
                f"{entry.image}: has no label file, but {path} looks like its labels; "
                "convert that, or choose with --missing-labels empty or skip",
                entry.splits,
            )
