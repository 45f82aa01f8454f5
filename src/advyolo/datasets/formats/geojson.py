"""GeoJSON polygons, in map or pixel coordinates: one file for each image, or files that cover many."""

import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.geo import features
from advyolo.datasets.geo.features import Layer
from advyolo.datasets.geo.ground import Atlas
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.listing import Entry, Label, Listing, Splits

Found = dict[Path, list[Label]]
_AFFIXES = (r"[-_. ]+([a-z]+|v\d+|\(\d+\))$", r"^[a-z]+[-_. ]+")


def read(root: Path, choices: Choices) -> Listing | None:
    if root.is_file() and root.suffix.lower() in folders.READ_SUFFIXES:
        beside = folders.find(root.parent, f"{root.stem}.geojson")
        top = root.parent
        files = [beside] if beside else []
        images = [root]
    else:
        top = root.parent if root.is_file() else root
        files = choices.wanted(features.files(root), top)
        if root.is_file() and pairing.likeness(root.absolute().parent.name) < 0:
            top = root.absolute().parent.parent
            files = [file.absolute() for file in files]
        images = folders.images(choices.images or top, 3 if root.is_file() else 64) if files else []
    if not files:
        return None
    listing = Listing(files=set(files))
    images = _scenes(images, choices.images or top)
    own = pairing.by_stem(dict.fromkeys(images, choices.images or top), dict.fromkeys(files, top), top)
    claimed = {file for found in own.values() for file in found}
    own = {
        image: [pairing.only(found, f"the labels of {image.name}", "--labels")] if found else []
        for image, found in own.items()
    }
    shared = _by_affix(sorted(set(files) - claimed), own)
    if not shared and root.is_file():
        own = {image: found for image, found in own.items() if found}
    if numbered := _by_numbers(shared, [image for image in own if not own[image]]):
        own = own | numbered
        shared = []
    for image, found in own.items():
        if found:
            listing.entries.append(Entry(image, partial(_own, choices, image, found), _splits(top, image, *found)))
    _add_shared(listing, top, shared, [image for image in own if not own[image]], choices)
    return listing


def _scenes(images: list[Path], top: Path) -> list[Path]:
    """Without masks, and without the preview that lies beside a GeoTIFF."""
    kept = [path for path in images if pairing.likeness(*folders.below(path, top)) >= 0] or images
    tiffs = {path.with_suffix(""): path for path in kept if path.suffix.lower() in folders.TIFF_SUFFIXES}
    return [path for path in kept if tiffs.get(path.with_suffix(""), path) == path]


def _splits(top: Path, *paths: Path) -> Splits:
    named = (folders.split_named_in(*folders.below(path, top)) for path in paths if path.is_relative_to(top))
    return tuple(filter(None, named))[:1]


def _by_affix(files: list[Path], own: dict[Path, list[Path]]) -> list[Path]:
    """Give an image the files whose stems are its own and one more word, as `a_ships` or `a.tif`. Returns the rest."""
    stems = defaultdict(list)
    rest = []
    for image in own:
        stems[folders.folded(image.stem)].append(image)
    for file in files:
        shorter = {re.sub(affix, "", folders.folded(file.stem)) for affix in _AFFIXES}
        if len(images := [image for stem in shorter for image in stems.get(stem, [])[:2]]) == 1:
            own[images[0]].append(file)
        else:
            rest.append(file)
    return rest


def _by_numbers(files: list[Path], images: list[Path]) -> dict[Path, list[Path]]:
    """As SpaceNet pairs `buildings_AOI_2_img7` with `RGB_AOI_2_img7`. It must hold for every file, and for several."""
    labels, pictures = ({tuple(re.findall(r"\d+", p.stem)): p for p in paths} for paths in (files, images))
    unique = len(labels) == len(files) > 1 and len(pictures) == len(images)
    return (
        {pictures[key]: [file] for key, file in labels.items()} if unique and labels.keys() <= pictures.keys() else {}
    )


def _own(choices: Choices, image: Path, files: list[Path], size: Size, notes: list[str]) -> list[Label]:
    layers = {file: _on_one(Layer.read(file, choices, notes), image, choices, notes) for file in files}
    return _merged(image, layers, size, notes)


def _on_one(layer: Layer, image: Path, choices: Choices, notes: list[str]) -> list[Label]:
    if not layer.outlines:
        return []
    opened = [ImageFile.open(image)]
    if found := layer.labels(opened, atlas := Atlas(opened), choices, notes):
        return found[image]
    hint = "if they are pixels, say --coordinates pixel" if atlas else "the image has no geotransform"
    raise InputError(f"{layer.path}: none of its features lie on {image}; {hint}")


def _add_shared(listing: Listing, top: Path, files: list[Path], images: list[Path], choices: Choices) -> None:
    """Such a file serves images that have none of their own: those of its split, in the nearest folder with any."""
    by_folder = defaultdict(list)
    for image in images:
        for folder in (*image.parents, None):
            by_folder[folder].append(image)

    @cache
    def scope(folder: Path | None, split: str | None) -> tuple[list[ImageFile], Atlas, folders.Tails]:
        near = [image for image in by_folder[folder] if not split or _splits(top, image) in ((), (split,))]
        opened = [ImageFile.open(image) for image in near if folders.is_read(image)]
        return opened, Atlas(opened), folders.Tails(near, stems=True)

    layers: dict[Path, dict[Path, list[Label]]] = defaultdict(dict)
    named: dict[Path, Splits] = defaultdict(tuple)
    covered = set()
    unplaced = []
    for file in files:
        notes: list[str] = []
        split = folders.split_named_in(*folders.below(file, top), file.stem)
        where = next((folder for folder in file.parents if folder in by_folder and folder != top), None), split
        layer = Layer.read(file, choices, notes) if images else None
        found = _shared(layer, *scope(*where), choices, notes) if layer else {}
        if layer and not found:
            unplaced += [(file, name, split) for name in set(layer.names)]
        for note in notes if found else [f"{file}: has no image: none without a file of its own lies under it"]:
            listing.note(note, (split,) if split else None)
        for image, labels in found.items():
            layers[image][file] = labels
            named[image] += (split,) if split else ()
        covered |= {where} if found else set()
    placed = {label.name for held in layers.values() for labels in held.values() for label in labels}
    for file, name, split in unplaced:
        if placed and name not in placed:
            cause = (
                f"{file}: holds the only {name!r}, but lies on no image; state its crs, or leave it out with --labels"
            )
            listing.refuse(cause, (split,) if split else None)
    served = {image.path for where in covered for image in scope(*where)[0]}
    for image in images:
        if image in layers:
            splits = _splits(top, image) or tuple(dict.fromkeys(named[image]))
            listing.entries.append(Entry(image, partial(_merged, image, layers[image]), splits))
        elif image in served:
            listing.add_unlabelled(
                image, _splits(top, image), choices.missing_labels or "empty", "has no feature on it"
            )
        else:
            listing.add_unlabelled(image, _splits(top, image), choices.missing_labels or "skip")


def _shared(
    layer: Layer, images: list[ImageFile], atlas: Atlas, tails: folders.Tails, choices: Choices, notes: list[str]
) -> Found:
    rows = defaultdict(list)
    for at, name in enumerate(layer.images):
        rows[name].append(at)
    matches = {name: tails.find(name)[1] for name in rows}
    if not any(matches.values()):
        return layer.labels(images, atlas, choices, notes)
    found: Found = defaultdict(list)
    for name, paths in matches.items():
        if paths:
            image = pairing.only(paths, f"{layer.path.name}'s {name}", "--images")
            found[image] += _on_one(layer.part(rows[name]), image, choices, notes)
        else:
            notes.append(f"{layer.path}: its image {name} is missing, so those features are skipped")
    return found


def _merged(image: Path, layers: dict[Path, list[Label]], size: Size, notes: list[str]) -> list[Label]:
    """Files may add to one another only with different classes."""
    merged: list[Label] = []
    holders: dict[str | None, Path] = {}
    for file, labels in layers.items():
        names = {label.name for label in labels}
        if (rival := next((holders[name] for name in names if name in holders), None)) is None:
            holders |= dict.fromkeys(names, file)
            merged += labels
        elif layers[rival] == labels:
            notes.append(f"{file}: repeats labels of {rival.name}, which are read once")
        else:
            raise InputError(f"{rival} and {file}: both could be the labels of {image.name}; choose with --labels")
    return merged
