"""The layout that most formats share: folders of images beside folders with one label file for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from advyolo.core.errors import require
from advyolo.core.parsing import read_lines
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.listing import Entry, LabelReader, Listing, Splits

_IMAGES = r"(jpeg|png)?images(?!ets).*"
# DOTA's upright boxes and DIOR's oriented ones were made from the others, and ship beside them.
_DERIVED = re.compile(r"hbb|task2|reclabeltxt|oriented bounding boxes")


class Part(NamedTuple):
    folder: Path
    images: list[Path]
    labels: list[Path]


def parts(root: Path, labels: str, depth: int, choices: Choices) -> list[Part]:
    """The folders that hold images beside folders whose names fit `labels`."""
    found = (Part(f, folders.named(f, _IMAGES), folders.named(f, labels)) for f in folders.subfolders(root, depth))
    return [part for part in found if part.labels and (part.images or choices.images)]


def read_parts(
    root: Path, parts: Iterable[Part], suffix: str, reader: LabelReader, choices: Choices, names: Sequence[str] = ()
) -> Listing | None:
    """None where no part has a label file."""
    held = [(part, {file: top for top in part.labels for file in folders.walk(top, {suffix})}) for part in parts]
    wanted = set(choices.wanted([file for _, files in held for file in files], root))
    if not wanted:
        return None
    listing = Listing(names)
    for part, files in held:
        labels = {file: top for file, top in files.items() if file in wanted}
        first = {f: top for f, top in labels.items() if not _DERIVED.search("/".join(folders.below(f, root)).lower())}
        if labels or not choices.images:
            _add(listing, root, part, first or labels, reader, choices)
    return listing


def _add(
    listing: Listing, root: Path, part: Part, labels: dict[Path, Path], reader: LabelReader, choices: Choices
) -> None:
    tops = part.images
    if choices.images:
        tops = [top for top in tops if top.name == choices.images.name] or [choices.images]
    images = {image: top for top in tops for image in folders.images(top)}
    paired = pairing.by_stem(images, labels, root)
    orphans = sorted(labels.keys() - {file for files in paired.values() for file in files})
    named = folders.split_named_in(*part.folder.relative_to(root).parts)
    listed = _listed(listing, part.folder, [*paired, *orphans]) if named in (None, "trainval") else {}

    def splits(*paths: Path) -> Splits:
        inner = [name.lower() for path in paths for name in folders.below(path, images.get(path) or labels[path])]
        own = named or next((folders.SPLITS[name] for name in inner if name in folders.SPLITS), None)
        top = images.get(paths[0], root)
        if not own and top != root and ((side := folders.split_named_in(top.name)) == "trainval" or not listed):
            own = side  # as DIOR's JPEGImages-test
        member = listed.get(paths[0], ())
        return tuple(dict.fromkeys((own, *(member if own == "trainval" else ())) if own else member))

    for image, files in paired.items():
        if files:
            file = pairing.only(files, f"the labels of {image.name}", "--labels")
            listing.entries.append(Entry(image, partial(reader, file), splits(image, file)))
        else:
            listing.add_unlabelled(image, splits(image), choices.missing_labels or "skip")
    for file in orphans:
        listing.add_orphan(file, splits(file))
    listing.files |= labels.keys()


def _listed(listing: Listing, folder: Path, files: list[Path]) -> dict[Path, list[str]]:
    """Each file's splits, by the lists in `ImageSets`."""
    place = folders.find(folder, "ImageSets/Main", "ImageSets", "Main", "../ImageSets")
    found = folders.walk(place, {".txt"}, 0) if place else ()
    lists = {path: read_lines(path) for path in found if path.stem.lower() in folders.SPLITS}
    require(not lists or any(lists.values()), f"{place}: its lists of images are empty")
    members = defaultdict(list)
    tails = folders.Tails(files if lists else (), stems=True)
    for path, lines in lists.items():
        split = folders.SPLITS[path.stem.lower()]
        missing = []
        for line in dict.fromkeys(lines):
            if not (matches := tails.find(line)[1]):
                missing.append(line)
            for file in matches:
                members[file].append(split)
        if missing:
            listing.note(
                f"{path}: {len(missing)} of the images that it lists are missing, first {missing[0]}", (split,)
            )
    listing.files |= lists.keys()
    return members
