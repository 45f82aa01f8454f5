"""GeoJSON polygons, in map or pixel coordinates: one file for each image, or files that cover many."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from advyolo.core.boxes import Size
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.formats import geojson_shared
from advyolo.datasets.formats.geojson_shared import numbers_in, splits_of
from advyolo.datasets.geo import features
from advyolo.datasets.geo.layers import LayerReader, merge_labels
from advyolo.datasets.labels import Label
from advyolo.datasets.listing import Entry, Listing

_LAST_WORD = r"[-_. ]+([a-z]+|v\d+|\(\d+\))$"
_FIRST_WORD = r"^[a-z]+[-_. ]+"
_DEPTH_BELOW_FILE = 3
OwnFiles = dict[Path, list[Path]]  # for each image, the label files that are named for it


def read(root: Path, choices: Choices) -> Listing | None:
    """List a folder with GeoJSON files, one such file with the images near it, or one image with the file beside it."""
    top, files, images = _find_files(root, choices)
    if not files:
        return None
    image_top = choices.images or top
    images = _without_masks_and_previews(images, image_top)
    own_files = _pair_by_stem(images, image_top, files, top)
    paired = {file for found in own_files.values() for file in found}
    for image, found in own_files.items():
        if found:
            own_files[image] = [pairing.only(found, f"the labels of {image.name}", "--labels")]
    shared_files = _pair_by_extra_word(sorted(set(files) - paired), own_files)
    if not shared_files and root.is_file():  # the other images nearby are no part of the data
        own_files = {image: found for image, found in own_files.items() if found}
    shared_files = _pair_by_numbers(shared_files, own_files, top)
    listing = Listing(files=set(files))
    reader = LayerReader(files, choices)
    for image, found in own_files.items():
        if found:
            read_labels = partial(_read_own_files, reader, image, found)
            listing.entries.append(Entry(image, read_labels, splits_of(top, image, *found)))
    other_images = [image for image, found in own_files.items() if not found]
    geojson_shared.add_images(listing, top, shared_files, other_images, reader)
    return listing


def _find_files(root: Path, choices: Choices) -> tuple[Path, list[Path], list[Path]]:
    """Return the dataset's top folder, its GeoJSON files and its images."""
    if root.is_file() and root.suffix.lower() in folders.READ_SUFFIXES:
        beside = folders.find(root.parent, f"{root.stem}.geojson")
        return root.parent, [beside] if beside else [], [root]
    top = root.parent if root.is_file() else root
    files = choices.pick_label_files(features.find_files(root), top)
    if not files:
        return top, [], []
    if root.is_dir():
        return top, files, folders.images(choices.images or top)
    if folders.named_for_labels(root.absolute().parent.name):  # the images lie beside that folder
        top = root.absolute().parent.parent
        files = [root.absolute()]
    return top, files, folders.images(choices.images or top, _DEPTH_BELOW_FILE)


def _without_masks_and_previews(images: list[Path], top: Path) -> list[Path]:
    """Leave out the images in folders of masks, and any that lies beside a GeoTIFF of its stem."""
    scenes = [path for path in images if not folders.named_for_labels(*folders.between(top, path))] or images
    tiffs = {path.with_suffix(""): path for path in scenes if path.suffix.lower() in folders.TIFF_SUFFIXES}
    return [path for path in scenes if tiffs.get(path.with_suffix(""), path) == path]


def _pair_by_stem(images: list[Path], image_top: Path, files: list[Path], top: Path) -> OwnFiles:
    return pairing.by_stem(dict.fromkeys(images, image_top), dict.fromkeys(files, top), top)


def _pair_by_extra_word(files: list[Path], own_files: OwnFiles) -> list[Path]:
    """Give an image the files whose stem is its own and one more word, as `a_ships` or `a.tif`. Returns the rest."""
    images_by_stem = defaultdict(list)
    for image in own_files:
        images_by_stem[folders.folded(image.stem)].append(image)
    rest = []
    for file in files:
        shorter_stems = {re.sub(word, "", folders.folded(file.stem)) for word in (_LAST_WORD, _FIRST_WORD)}
        images = [image for stem in shorter_stems for image in images_by_stem[stem]]
        if len(images) == 1:
            own_files[images[0]].append(file)
        else:
            rest.append(file)
    return rest


def _pair_by_numbers(files: list[Path], own_files: OwnFiles, top: Path) -> list[Path]:
    """Pair files with images by the numbers in their stems, as SpaceNet's `buildings_AOI_2_img7` and `RGB_AOI_2_img7`.

    This must work for every file, and there must be several. Returns the files that stay unpaired: none, or all.
    """
    images_by_numbers = defaultdict(list)
    for image, found in own_files.items():
        if not found:
            images_by_numbers[numbers_in(image)].append(image)
    file_numbers = set(map(numbers_in, files))
    if len(files) < 2 or len(file_numbers) < len(files) or not file_numbers <= images_by_numbers.keys():
        return files
    for file in files:
        rivals = images_by_numbers[numbers_in(file)]
        if len(rivals) > 1 and len({splits_of(top, image) for image in rivals}) == 1:
            raise geojson_shared.several_kinds_error(file, rivals)
    if any(len(images) > 1 for images in images_by_numbers.values()):
        return files
    for file in files:
        own_files[images_by_numbers[numbers_in(file)][0]] = [file]
    return []


def _read_own_files(reader: LayerReader, image: Path, files: list[Path], size: Size, notes: list[str]) -> list[Label]:
    labels_by_file = {file: reader.read(file, notes).labels_on_image(image, notes) for file in files}
    return merge_labels(image, labels_by_file, notes)
