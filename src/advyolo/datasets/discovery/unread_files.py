"""Images, and files that look like labels, that the format which was read does not account for."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from advyolo.core.parsing import read_head
from advyolo.datasets.discovery import folders
from advyolo.datasets.listing import Listing, as_splits

PROVENANCE = "attack.json"  # the record of an attack, in the adversarial copy that it made
_ROW_SUFFIXES = {".txt", ".csv", ".tsv", ".dat", ".idl", ".label", ".labels", ".ann", ".gt"}
_TREE_SUFFIXES = {".xml", ".json", ".jsonl", ".ndjson", ".manifest", ".odgt"}
_SHAPE_SUFFIXES = {".geojson", ".geojsonl", ".shp", ".gpkg", ".kml", ".kmz", ".gml", ".fgb", ".tfrecord", ".record"}
_BINARY_SUFFIXES = {".mat", ".xlsx", ".xls", ".ods", ".parquet", ".pkl", ".pickle", ".npy", ".npz", ".h5"}
_LABEL_SUFFIXES = _ROW_SUFFIXES | _TREE_SUFFIXES | _SHAPE_SUFFIXES
_NUMBER = r"-?\d*[.,]?\d++"
_FOUR_NUMBERS_IN_ROW = re.compile(rf"(?<![\w.])(?:{_NUMBER}[ \t,;|()\[\]\"]++){{3}}{_NUMBER}")
_FOUR_NUMBERS_IN_ARRAY = re.compile(rf"\[\s*+(?:{_NUMBER}\s*+,\s*+){{3}}{_NUMBER}")
_BOX_WORDS = re.compile(
    r"(?<![a-z])(b?box(es)?|bounding.?box(es)?|(ro)?bndbox|x.?min|xtl|x1|points|polygon|vertices|coordinates|"
    r"shape_attributes|rectanglelabels|encodedpixels|file_?name(?=\"))(?![a-z])"
)


class Leftovers(NamedTuple):
    """The files in a dataset that its listing does not account for."""

    labels: list[Path]
    images: list[Path]


def has_boxes(path: Path) -> bool:
    """Guess whether a file holds boxes, from the start of its text or else from its name."""
    suffix = path.suffix.lower()
    if suffix in _SHAPE_SUFFIXES:
        return True
    if suffix in _BINARY_SUFFIXES or not path.is_file():
        return folders.named_for_labels(path.parent.name, path.stem)
    head = read_head(path)
    if suffix in _TREE_SUFFIXES:
        if not head.strip():  # an export that failed
            return folders.named_for_labels(path.stem)
        return bool(_FOUR_NUMBERS_IN_ARRAY.search(head) or (_BOX_WORDS.search(head) and re.search(r"\d", head)))
    if _FOUR_NUMBERS_IN_ROW.search(head):
        return True
    return suffix != ".txt" and bool(_BOX_WORDS.search(head))  # a README may speak of boxes


def find(root: Path, listing: Listing) -> Leftovers:
    """Find the unread images below `root`, and the unread files that hold boxes or bear an image's stem."""
    images = [entry.image for entry in listing.entries]
    known = {*listing.files, *listing.unlabelled, *images}
    everything = folders.walk(root, _LABEL_SUFFIXES | _BINARY_SUFFIXES | folders.READ_SUFFIXES)
    unknown = [path for path in everything if path not in known and path.name != PROVENANCE]
    leftovers = Leftovers([], [])
    if not unknown:
        return leftovers
    resolved = cache(Path.resolve)  # a description may reach the same folder by another path
    known_by_real_folder = {(resolved(path.parent), path.name) for path in known}
    stems = {folders.folded(image.stem) for image in images}
    for path in unknown:
        if (resolved(path.parent), path.name) in known_by_real_folder:
            continue
        if path.suffix.lower() in folders.READ_SUFFIXES:
            leftovers.images.append(path)
        elif folders.folded(path.stem) in stems or has_boxes(path):
            leftovers.labels.append(path)
    leftovers.images.sort()
    return leftovers


def masks(root: Path, listing: Listing) -> list[Path]:
    """Find the listed images that lie in a folder such as `masks` and have the stem of another image."""
    images = [entry.image for entry in listing.entries]
    in_mask_folders = {image for image in images if folders.named_for_labels(*folders.between(root, image))}
    other_stems = {image.stem for image in images if image not in in_mask_folders}
    return sorted(image for image in in_mask_folders if image.stem in other_stems)


def add_notes(root: Path, unread: list[Path], listing: Listing, format: str) -> None:
    """Add one note for each folder and suffix among the unread files."""
    groups = defaultdict(list)
    for path in unread:
        groups[path.parent, path.suffix.lower()].append(path)
    for (_, suffix), (first, *others) in groups.items():
        more = f", like {len(others)} more beside it" if others else ""
        ending = f"{more}, but is not read as part of {format}"
        names = folders.between(root, first)
        if suffix in folders.READ_SUFFIXES:
            listing.note(f"{first}: is an image{ending}", as_splits(folders.split_named_in(*names)))
        else:
            if not others:  # a lone file may be named for its split
                names += (first.stem,)
            # Labels outside any split concern every split.
            listing.note(f"{first}: looks like labels{ending}", as_splits(folders.split_named_in(*names)) or None)


def note_labels_outside(root: Path, listing: Listing) -> None:
    """Point out labels that lie next to the image, or the folder of images, that was given as the data."""
    parent = root.absolute().parent
    nearby: list[Path] = []
    if root.is_file():
        nearby += folders.walk(parent, _LABEL_SUFFIXES, 0)
    elif folders.image_likeness(root.absolute().name) > 0:
        for sibling in folders.children(parent):
            if folders.named_for_labels(sibling.name):
                nearby += folders.walk(Path(sibling), _LABEL_SUFFIXES, 1)
    stems = {folders.folded(entry.image.stem) for entry in listing.entries}
    for path in nearby:
        if folders.folded(path.stem) in stems:
            listing.note(
                f"{path}: looks like labels, but lies outside the data; to read it, give a folder that holds both"
            )
            return


def refuse_unread_validation(root: Path, unread: list[Path], listing: Listing) -> None:
    """Refuse val if its labels seem to be among the unread files, or training images would be scored in its place."""
    present = {split for entry in listing.entries for split in entry.splits}
    if "train" not in present or "val" in present:
        return
    for path in unread:
        if folders.split_named_in(*folders.between(root, path), path.stem) == "val" and has_boxes(path):
            listing.refuse(
                f"{path}: looks like the labels of val, but cannot be read; mend it, or ignore it by giving --format",
                ("val",),
            )


def refuse_falsely_empty_images(unread: list[Path], listing: Listing) -> None:
    """Refuse to count an image without a label file as empty, if an unread file with its stem holds boxes."""
    empty = {folders.folded(entry.image.stem): entry for entry in listing.entries if entry.read_labels is None}
    for path in unread:
        entry = empty.get(folders.folded(path.stem))
        if entry is None:
            continue
        split = folders.split_named_in(path.parent.name)
        is_of_another_split = split and entry.splits and split not in entry.splits
        if not is_of_another_split and has_boxes(path):
            listing.refuse(
                f"{entry.image}: has no label file, but {path} looks like its labels; "
                "convert that, or choose with --missing-labels empty or skip",
                entry.splits,
            )
