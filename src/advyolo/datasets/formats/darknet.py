"""Darknet's layout, which CVAT exports as "YOLO 1.1": YOLO's rows, usually beside each image, and a list of classes."""

from pathlib import Path, PurePosixPath

from advyolo.core.errors import InputError, require
from advyolo.core.parsing import located, read_lines, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.formats import yolo
from advyolo.datasets.formats.written_paths import Locator
from advyolo.datasets.formats.yolo_description import Description, Parts, agreed_names, darknet_descriptions
from advyolo.datasets.listing import Listing

_CLASS_LISTS = ("classes.txt", "_darknet.labels")  # labelImg's and Roboflow's; any file *.names is one too


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset that has a file such as `obj.data`, or else a list of classes and labels beside its images."""
    listing = Listing()
    data_files = darknet_descriptions(root, depth=1)
    if len(data_files) > 1:
        raise InputError(f"{data_files[0]} and {data_files[1]}: both describe a dataset; give one of them as the data")
    description = _from_data_file(data_files[0], listing) if data_files else _from_folders(root, listing)
    if description is None:
        return None
    yolo.add_images(listing, description, choices)
    return listing


def _from_data_file(path: Path, listing: Listing) -> Description:
    """Describe a dataset by the lines `key = value` of its `.data` file."""
    options = _read_options(path)
    locator = Locator()
    # Paths are relative to where Darknet ran, which is usually the folder above `data` or `cfg`.
    tops = (path.parent, path.absolute().parent.parent)
    parts: Parts = []
    for key, written in options.items():
        if key not in folders.SPLITS or not written:
            continue
        split = folders.SPLITS[key]
        if image_list := _locate(path, written, locator):
            parts.append((split, locator.images_at(image_list, split, listing, also_in=tops)))
        else:
            require(split != "val", f"{path}: found no {written} for {key}")
            listing.note(f"{path}: found no {written} for {key}", (split,))
    require(parts, f"{path}: names no train, valid or test images that exist")
    class_list = _locate(path, options.get("names") or "obj.names", locator)
    if class_list is None:
        raise InputError(f"{path}: found no {options.get('names') or 'obj.names'}, which should list the classes")
    names = agreed_names([class_list])
    with located(f"{path}, classes"):
        count = whole(options.get("classes") or len(names))
    require(count == len(names), f"{path}: classes is {count}, but {class_list} has {len(names)} names")
    listing.files |= {path, class_list}
    return Description(path.parent, names, parts)


def _read_options(path: Path) -> dict[str, str]:
    """Read the lines `key = value`, without comments. As in Darknet, other lines are passed over."""
    options: dict[str, str] = {}
    for line in read_lines(path):
        key, equals, value = line.partition("=")
        key = key.strip().lower()
        if equals and not key.startswith(("#", ";")):
            value = value.partition(" #")[0].strip().strip("\"'")
            require(options.setdefault(key, value) == value, f"{path}: gives {key} twice")
    return options


def _locate(data_file: Path, written: str, locator: Locator) -> Path | None:
    """Find a file that the `.data` file names: by its path, else by its name alone, else from the folder above."""
    name = PurePosixPath(written.replace("\\", "/")).name
    return (
        locator.locate(data_file.parent, written)
        or locator.locate(data_file.parent, name)
        or locator.locate(data_file.absolute().parent.parent, written)
    )


def _from_folders(root: Path, listing: Listing) -> Description | None:
    """Describe a dataset by its list of classes, and the folders in which an image has a text file beside it."""
    files = list(folders.walk(root, {".txt", ".names", ".labels"}, 2))
    class_lists = [path for path in files if path.name.lower() in _CLASS_LISTS or path.suffix.lower() == ".names"]
    if not class_lists:
        return None
    text_files = {(path.parent, folders.folded(path.stem)) for path in files}
    parts: Parts = []
    for folder in folders.subfolders(root):
        images = folders.images(folder, 0)
        if any((folder, folders.folded(image.stem)) in text_files for image in images):
            parts.append((folders.split_named_in(*folder.relative_to(root).parts), images))
    if not parts:
        return None
    listing.files.update(class_lists)
    return Description(root, agreed_names(class_lists), parts)
