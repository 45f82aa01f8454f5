"""The layout that most formats share: folders of images beside folders with one label file for each."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from advyolo.core.errors import InputError, require
from advyolo.core.parsing import read_head, read_lines
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.discovery.path_index import PathIndex
from advyolo.datasets.listing import Entry, LabelFileReader, Listing, Splits

_IMAGE_FOLDERS = r"(jpeg|png)?images(?!ets).*"  # but not ImageSets
# DOTA's upright boxes and DIOR's oriented ones were made from the others, and ship beside them.
_DERIVED_FOLDERS = re.compile(r"hbb|task2|reclabeltxt|oriented bounding boxes")
_CLASS_LIST_ROW = re.compile(r"[ \t]-?[01][ \t\r]*$", re.MULTILINE)  # as in VOC's aeroplane_train.txt
Tops = dict[Path, Path]  # files, each with the folder of images or labels under which it was found


class Part(NamedTuple):
    """A folder that holds folders of images and folders of their labels. A dataset has one part, or several."""

    folder: Path
    image_folders: list[Path]
    label_folders: list[Path]


class LabelFiles(NamedTuple):
    """A format's label files.

    `accepts` tells them from other files with their suffix. `image_named_in` returns the image that a file names
    inside, which is asked of a file whose stem fits no image.
    """

    suffix: str
    read: LabelFileReader
    accepts: Callable[[Path], bool] = lambda _: True
    image_named_in: Callable[[Path], Path | None] = lambda _: None


def find_parts(root: Path, label_folders: str, depth: int, choices: Choices) -> list[Part]:
    """Find the folders, down to `depth`, that hold images beside folders whose names fit a regular expression."""
    parts = []
    for folder in folders.subfolders(root, depth):
        part = Part(folder, folders.named(folder, _IMAGE_FOLDERS), folders.named(folder, label_folders))
        if part.label_folders and (part.image_folders or choices.images):
            parts.append(part)
    return parts


def whole_folder(root: Path) -> list[Part]:
    """Take all of a folder as one part, as labelling tools leave it: with images and label files anywhere in it."""
    return [Part(root, [root], [root])]


def read_parts(
    root: Path, parts: Iterable[Part], kind: LabelFiles, choices: Choices, names: Sequence[str] = ()
) -> Listing | None:
    """List the images of these parts with their label files. Returns None if no part has a label file."""
    found = [(part, _label_files(part, kind)) for part in parts]
    picked = set(choices.pick_label_files([file for _, files in found for file in files], root))
    if not picked:
        return None
    listing = Listing(names)
    images_by_part = {}
    for part, files in found:
        labels = {file: top for file, top in files.items() if file in picked}
        if labels or not choices.images:
            images_by_part[part.folder] = _add_part(listing, root, part, _originals(labels, root), kind, choices)
    _refuse_repeated_parts(root, images_by_part)
    return listing


def _label_files(part: Part, kind: LabelFiles) -> Tops:
    files: dict[Path, Path] = {}
    for top in part.label_folders:
        files |= dict.fromkeys(filter(kind.accepts, folders.walk(top, {kind.suffix})), top)
    return files


def _originals(labels: Tops, root: Path) -> Tops:
    """Leave out the label files that were derived from others, unless there are no others."""
    originals = {}
    for file, top in labels.items():
        if not _DERIVED_FOLDERS.search("/".join(folders.between(root, file)).lower()):
            originals[file] = top
    return originals or labels


def _add_part(listing: Listing, root: Path, part: Part, labels: Tops, kind: LabelFiles, choices: Choices) -> list[Path]:
    """Add a part's images to the listing, and return those that have labels."""
    image_folders = part.image_folders
    if choices.images:
        image_folders = [top for top in image_folders if top.name == choices.images.name] or [choices.images]
    images = {image: top for top in image_folders for image in folders.images(top)}
    paired = pairing.by_stem(images, labels, root)
    orphans = _adopt_orphans(paired, labels, kind)
    splits = _PartSplits(listing, root, part, images, labels, [*paired, *orphans])
    for image, files in paired.items():
        if files:
            file = pairing.only(files, f"the labels of {image.name}", "--labels")
            listing.entries.append(Entry(image, partial(kind.read, file), splits.of(image, file)))
        else:
            listing.add_unlabelled(image, splits.of(image), choices.missing_labels or "skip")
    for file in orphans:
        listing.add_orphan(file, splits.of(file))
    listing.files |= labels.keys()
    return [image for image, files in paired.items() if files]


def _adopt_orphans(paired: dict[Path, list[Path]], labels: Tops, kind: LabelFiles) -> list[Path]:
    """Give each unpaired label file to the image that it names inside, if any. Returns the files that stay unpaired."""
    orphans = []
    for file in sorted(labels.keys() - {file for files in paired.values() for file in files}):
        image = kind.image_named_in(file)
        if image in paired:
            paired[image].append(file)
        else:
            orphans.append(file)
    return orphans


def _refuse_repeated_parts(root: Path, images_by_part: dict[Path, list[Path]]) -> None:
    """Ask which to read if two parts of one split label the same images, as SSDD's three editions do."""
    for (first, ours), (second, theirs) in combinations(images_by_part.items(), 2):
        splits = {folders.split_named_in(*folder.relative_to(root).parts) for folder in (first, second)}
        if len(splits) > 1 or len(ours) < 2 or len(ours) != len(theirs):
            continue
        if all(a.name == b.name and filecmp.cmp(a, b, shallow=False) for a, b in zip(ours, theirs, strict=True)):
            raise InputError(
                f"{first} and {second}: hold the same images; give one of them as the data, or choose with --labels"
            )


class _PartSplits:
    """Tells the splits of a part's files, from the names of their folders or from the lists in `ImageSets`."""

    def __init__(self, listing: Listing, root: Path, part: Part, images: Tops, labels: Tops, files: list[Path]) -> None:
        self._root = root
        self._images = images
        self._tops = labels | images
        self._part_split = folders.split_named_in(*part.folder.relative_to(root).parts)
        self._listed = _read_image_sets(listing, part.folder, files) if self._part_split in (None, "trainval") else {}

    def of(self, file: Path, *partners: Path) -> Splits:
        """Return the splits of an image or a label file. The folders of its `partners` count too."""
        listed = self._listed.get(file, [])
        by_folder = self._part_split or self._subfolder_split(file, *partners) or self._image_folder_split(file)
        if by_folder == "trainval":  # the lists may divide it further
            return tuple(dict.fromkeys((by_folder, *listed)))
        return (by_folder,) if by_folder else tuple(dict.fromkeys(listed))

    def _subfolder_split(self, *files: Path) -> str | None:
        """Return the split of a file in a folder such as `images/val`."""
        for file in files:
            for name in folders.between(self._tops[file], file):
                if name.lower() in folders.SPLITS:
                    return folders.SPLITS[name.lower()]
        return None

    def _image_folder_split(self, file: Path) -> str | None:
        """Return the split of an image in a folder such as DIOR's `JPEGImages-test`, unless lists know better."""
        top = self._images.get(file, self._root)
        if top == self._root:
            return None
        split = folders.split_named_in(top.name)
        return split if split == "trainval" or not self._listed else None


def _read_image_sets(listing: Listing, folder: Path, files: list[Path]) -> dict[Path, list[str]]:
    """Return each file's splits by the lists in `ImageSets`. Lists with other names become the listing's subsets."""
    list_folder = folders.find(folder, "ImageSets/Main", "ImageSets", "Main", "../ImageSets")
    if not list_folder:
        return {}
    lists = {path: read_lines(path) for path in folders.walk(list_folder, {".txt"}, 0) if _is_image_list(path)}
    split_lists = [lines for path, lines in lists.items() if path.stem.lower() in folders.SPLITS]
    require(not split_lists or any(split_lists), f"{list_folder}: its lists of images are empty")
    index = PathIndex(files, by_stem=True)
    splits_of = defaultdict(list)
    for path, lines in lists.items():
        name = folders.SPLITS.get(path.stem.lower(), path.stem.lower())
        matches = {line: index.find(line).files for line in lines}
        members = [file for found in matches.values() for file in found]
        if missing := [line for line, found in matches.items() if not found]:
            listing.note(f"{path}: {len(missing)} of the images that it lists are missing, first {missing[0]}", (name,))
        if name in folders.SPLITS:
            for file in members:
                splits_of[file].append(name)
        else:
            listing.subsets.setdefault(name, set()).update(members)
    listing.files |= lists.keys()
    return splits_of


def _is_image_list(path: Path) -> bool:
    return path.stem.lower() in folders.SPLITS or not _CLASS_LIST_ROW.search(read_head(path))
