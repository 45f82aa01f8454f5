"""GeoJSON files that are named for no image. Their features go to the images that they name or lie on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.discovery.path_index import PathIndex
from advyolo.datasets.geo.ground import Atlas
from advyolo.datasets.geo.layers import Layer, LayerReader, merge_labels
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.labels import Label
from advyolo.datasets.listing import Entry, Listing, Splits, as_splits

LabelsByPath = dict[Path, list[Label]]


class _Scope:
    """The images that one label file may serve."""

    def __init__(self, paths: list[Path]) -> None:
        self.images = [ImageFile.open(path) for path in paths if folders.can_decode(path)]
        self._atlas = Atlas(self.images)
        self._index = PathIndex(paths, by_stem=True)
        self._twins = {}
        for first, second in self._atlas.pairs_on_same_ground():
            # Dated images in one folder are a series, in which each is an image of its own.
            if first.parent != second.parent or numbers_in(first) == numbers_in(second):
                self._twins[first] = second

    def place(self, layer: Layer, notes: list[str]) -> LabelsByPath:
        """Return a layer's labels by image: on the images that its features name, or else on those that they lie on."""
        rows_by_name = defaultdict(list)
        for row, name in enumerate(layer.image_names):
            rows_by_name[name].append(row)
        matches = {name: self._index.find(name).files for name in rows_by_name}
        if not any(matches.values()):
            return self._place_on_ground(layer, notes)
        labels: LabelsByPath = defaultdict(list)
        for name, rivals in matches.items():
            if rivals:
                image = pairing.only(rivals, f"{layer.path.name}'s {name}", "--images")
                labels[image] += layer.select(rows_by_name[name]).labels_on_image(image, notes)
            else:
                notes.append(f"{layer.path}: its image {name} is missing, so those features are skipped")
        return labels

    def _place_on_ground(self, layer: Layer, notes: list[str]) -> LabelsByPath:
        """Place a layer by its coordinates. Ask if it falls on two kinds of image of one scene."""
        labels = layer.labels_on_images(self.images, self._atlas, notes)
        for image in labels:
            if image in self._twins:
                raise several_kinds_error(layer.path, [image, self._twins[image]])
        return labels


class _Scopes:
    """Finds each label file's scope: the images of its split, in the nearest folder above it that has any."""

    def __init__(self, top: Path, images: list[Path]) -> None:
        self._top = top
        self._images = images
        self._images_below = defaultdict(list)
        for image in images:
            for folder in image.parents:
                self._images_below[folder].append(image)
        self._cached: dict[tuple[Path | None, str | None], _Scope] = {}

    def of(self, file: Path, split: str | None) -> _Scope:
        """Return the scope of a label file of this split."""
        folder = next((up for up in file.parents if up in self._images_below and up != self._top), None)
        if (folder, split) not in self._cached:
            images = self._images_below[folder] if folder else self._images
            if split:
                images = [image for image in images if splits_of(self._top, image) in ((), (split,))]
            self._cached[folder, split] = _Scope(images)
        return self._cached[folder, split]


def add_images(listing: Listing, top: Path, files: list[Path], images: list[Path], reader: LayerReader) -> None:
    """Add the images that have no label file of their own, with what the shared `files` say of them."""
    labels_by_image, scopes_in_use = _place_files(listing, top, files, images, reader)
    covered = {image.path for scope in scopes_in_use for image in scope.images}
    treatment = reader.choices.missing_labels
    for image in images:
        splits = splits_of(top, image)
        if labels_by_file := labels_by_image.get(image):
            if not splits:
                file_splits = [_file_split(top, file) for file in labels_by_file]
                splits = tuple(dict.fromkeys(filter(None, file_splits)))
            listing.entries.append(Entry(image, partial(_read_labels, image, labels_by_file), splits))
        elif image in covered:
            listing.add_unlabelled(image, splits, treatment or "empty", "has no feature on it")
        else:
            listing.add_unlabelled(image, splits, treatment or "skip")


def _place_files(
    listing: Listing, top: Path, files: list[Path], images: list[Path], reader: LayerReader
) -> tuple[dict[Path, LabelsByPath], set[_Scope]]:
    """Place every file. Returns each image's labels by file, and the scopes in which some file fell on an image."""
    scopes = _Scopes(top, images)
    labels_by_image: dict[Path, LabelsByPath] = defaultdict(dict)
    scopes_in_use = set()
    unplaced = []
    for file in files:
        split = _file_split(top, file)
        notes: list[str] = []
        placed: LabelsByPath = {}
        if images:
            layer = reader.read(file, notes)
            placed = scopes.of(file, split).place(layer, notes)
            if placed:
                scopes_in_use.add(scopes.of(file, split))
            else:
                unplaced.append(layer)
        if not placed:
            notes = [f"{file}: has no image: none without a file of its own lies under it"]
        for note in notes:
            listing.note(note, as_splits(split) or None)
        for image, labels in placed.items():
            labels_by_image[image][file] = labels
    _refuse_lost_classes(listing, top, unplaced, labels_by_image)
    return labels_by_image, scopes_in_use


def _refuse_lost_classes(
    listing: Listing, top: Path, unplaced: list[Layer], labels_by_image: dict[Path, LabelsByPath]
) -> None:
    """Refuse the dataset if a file that fell on no image is the only one with some class, as a wrong CRS causes."""
    placed_names = set()
    for labels_by_file in labels_by_image.values():
        placed_names |= {label.name for labels in labels_by_file.values() for label in labels}
    if not placed_names:
        return
    for layer in unplaced:
        for name in sorted(set(layer.names) - placed_names):
            listing.refuse(
                f"{layer.path}: holds the only {name!r}, but lies on no image; "
                "state its crs, or leave it out with --labels",
                as_splits(_file_split(top, layer.path)) or None,
            )


def _read_labels(image: Path, labels_by_file: LabelsByPath, size: Size, notes: list[str]) -> list[Label]:
    return merge_labels(image, labels_by_file, notes)


def _file_split(top: Path, file: Path) -> str | None:
    return folders.split_named_in(*folders.between(top, file), file.stem)


def splits_of(top: Path, *paths: Path) -> Splits:
    """Return the split that the folders of the first of these files with one are named for, or no split."""
    for path in paths:
        if path.is_relative_to(top):
            split = folders.split_named_in(*folders.between(top, path))
            if split:
                return (split,)
    return ()


def numbers_in(path: Path) -> tuple[str, ...]:
    """Return the runs of digits in a file's stem."""
    return tuple(re.findall(r"\d+", path.stem))


def several_kinds_error(file: Path, images: Sequence[Path]) -> InputError:
    """Word the question for a label file that fits several kinds of image of one scene, such as PAN and RGB."""
    image_folders = list(dict.fromkeys(str(image.parent) for image in images))
    if len(image_folders) > 1:
        remedy = f"choose one folder with --images: {' or '.join(image_folders)}"
    else:
        remedy = "put one kind in a folder of its own, and name that with --images"
    names = ", ".join(image.name for image in images)
    return InputError(f"{file}: fits several images of one scene ({names}), and would count for each; {remedy}")
