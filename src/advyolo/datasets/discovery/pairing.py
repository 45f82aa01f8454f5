"""Pairing label files with images by their names, where names repeat and folders differ."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from advyolo.core.errors import InputError
from advyolo.datasets.discovery import folders

_GENERIC_FOLDERS = folders.IMAGE_WORDS | folders.LABEL_WORDS


def only(files: Sequence[Path], role: str, option: str) -> Path:
    """Return the one file that could play a `role`, or the first of its copies. If they differ, ask for `option`."""
    first, *others = files
    for other in others:
        if not filecmp.cmp(first, other, shallow=False):
            option_helps = option != "--images" or other.parent != first.parent
            remedy = f"choose with {option}" if option_helps else "keep only one"
            raise InputError(f"{first} and {other}: have the same stem, and both could be {role}; {remedy}")
    return first


def partners(names: Collection[str], among: Collection[str]) -> dict[str, str]:
    """Pair each name with the same name `among` the others, or else with the only one left that folds to the same."""
    exact = {name: name for name in names if name in among}
    ours = _by_folded_name([name for name in names if name not in exact])
    theirs = _by_folded_name([name for name in among if name not in exact])
    loose = {ours[key][0]: theirs[key][0] for key in ours if len(ours[key]) == len(theirs[key]) == 1}
    return exact | loose


def by_stem(images: Mapping[Path, Path], labels: Mapping[Path, Path], root: Path) -> dict[Path, list[Path]]:
    """Return the label files of each image. Both mappings give each file's top folder, under which it was found.

    Files pair by their paths below those folders, so `images/day/a.png` takes `labels/day/a.txt`. A label file in a
    subfolder that the images lack pairs by its stem alone.
    """
    images_by_key = _by_key(images)
    labels_by_key = _by_key(labels)
    image_key_of = partners(labels_by_key, images_by_key)
    labelled_keys = set(image_key_of.values())
    image_of = {}
    for key, rivals in images_by_key.items():
        image_of[key] = _likeliest_image(rivals, root) if key in labelled_keys else rivals[0]
    paired: dict[Path, list[Path]] = {image: [] for image in image_of.values()}
    images_by_stem = defaultdict(list)
    for image in paired:
        images_by_stem[folders.folded(image.stem)].append(image)
    image_subfolders = set(map(_subfolder, images_by_key))
    for key, files in labels_by_key.items():
        if key in image_key_of:
            paired[image_of[image_key_of[key]]] += files
        elif _subfolder(key) not in image_subfolders:
            namesakes = images_by_stem[folders.folded(files[0].stem)]
            if chosen := _image_among_namesakes(files[0], namesakes, root):
                paired[chosen] += files
    return paired


def _by_folded_name(names: list[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[folders.folded(name)].append(name)
    return groups


def _by_key(files: Mapping[Path, Path]) -> dict[str, list[Path]]:
    """Group files by their path below their top folder, without the suffix and folders such as `images`."""
    groups = defaultdict(list)
    for file, top in files.items():
        subfolders = [name for name in folders.between(top, file) if name.lower() not in _GENERIC_FOLDERS]
        groups["/".join((*subfolders, file.stem))].append(file)
    return groups


def _subfolder(key: str) -> str:
    return folders.folded(key.rpartition("/")[0])


def _image_among_namesakes(label_file: Path, namesakes: list[Path], root: Path) -> Path | None:
    """Choose among the images with a label file's stem, leaving out those of another split."""
    if split := folders.split_named_in(*folders.between(root, label_file)):
        namesakes = [
            image for image in namesakes if folders.split_named_in(*folders.between(root, image)) in (split, None)
        ]
    if not namesakes:
        return None
    same_case = [image for image in namesakes if image.stem == label_file.stem]
    return _likeliest_image(same_case or namesakes, root)


def _likeliest_image(rivals: list[Path], root: Path) -> Path:
    """Choose the rival whose folders sound most like images, and ask if that leaves two that differ."""
    if len(rivals) == 1:
        return rivals[0]
    likeness = {image: folders.image_likeness(*folders.between(root, image)) for image in rivals}
    best = max(likeness.values())
    return only([image for image in rivals if likeness[image] == best], "the image", "--images")
