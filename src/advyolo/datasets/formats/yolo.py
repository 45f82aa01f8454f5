"""YOLO folders, as Ultralytics trains on them: a text file for each image, in `labels/` or beside it."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, pairing, unread_files
from advyolo.datasets.formats import dota, flags, yolo_description
from advyolo.datasets.formats.yolo_description import Description
from advyolo.datasets.formats.yolo_rows import RowReader, could_be_poses
from advyolo.datasets.listing import Entry, Listing, Splits

_POSE_SAMPLES = 20


class _LabelFolders(NamedTuple):
    """Where the labels of one folder of images lie. Roboflow's oriented export has DOTA's rows in `labelTxt`."""

    labels: Path
    flags: Path | None = None
    has_dota_rows: bool = False


def read(root: Path, choices: Choices) -> Listing | None:
    """List a dataset that has a `data.yaml`, or folders named `images` and `labels`."""
    listing = Listing()
    description = yolo_description.read(root, listing)
    if description is None:
        return None
    add_images(listing, description, choices)
    return listing


def add_images(listing: Listing, description: Description, choices: Choices) -> None:
    """Add the described images to the listing, each with its label file. By default, one without a file is empty."""
    listing.names = description.names
    splits_of = _splits_by_image(description)
    by_folder: dict[Path, dict[Path, Splits]] = defaultdict(dict)
    for image, splits in splits_of.items():
        by_folder[image.parent][image] = splits
    labelled: dict[Path, Entry] = {}
    for folder, images in by_folder.items():
        labelled |= _labelled_entries(listing, description, folder, images, choices)
    for image, splits in splits_of.items():
        if image in labelled:
            listing.entries.append(labelled[image])
        else:
            listing.add_unlabelled(image, splits, choices.missing_labels or "empty")
    flags.apply_to_listing(description.folder, listing)


def _splits_by_image(description: Description) -> dict[Path, Splits]:
    """Give each image the splits that list it, or else the one that its folder is named for."""
    splits_of: dict[Path, Splits] = {}
    for listed_split, images in description.parts:
        for image in images:
            splits = splits_of.setdefault(image, ())
            split = listed_split or folders.SPLITS.get(image.parent.name.lower())
            if split and split not in splits:
                splits_of[image] = (*splits, split)
    return splits_of


def _labelled_entries(
    listing: Listing, description: Description, folder: Path, images: dict[Path, Splits], choices: Choices
) -> dict[Path, Entry]:
    """Make an entry for each of these images, all in one folder, that has a label file."""
    where = _label_folders(folder)
    files = {path.stem: path for path in folders.walk(where.labels, {".txt"}, 0)}
    flag_files = {path.stem: path for path in folders.walk(where.flags, {".json"}, 0)} if where.flags else {}
    listing.files |= {*files.values(), *flag_files.values()}
    # The folder's other images count too: their label files are no orphans.
    image_stems = {image.stem for image in (*folders.images(folder, 0), *images)}
    label_stem_of = pairing.partners(image_stems, files)
    file_of = {image: files[label_stem_of[image.stem]] for image in images if image.stem in label_stem_of}
    unpaired = [files[stem] for stem in files.keys() - label_stem_of.values()]
    orphans = sorted(filter(unread_files.has_boxes, unpaired))
    all_splits = tuple({split for splits in images.values() for split in splits})
    for orphan in orphans:
        listing.add_orphan(orphan, all_splits)
    _refuse_doubtful_pairs(listing, images, file_of, [] if choices.missing_labels else orphans)
    our_copy = (description.folder / unread_files.PROVENANCE).is_file()
    rows_are_known = where.has_dota_rows or where.flags or our_copy or description.task or description.keypoint_values
    if not rows_are_known and could_be_poses(list(file_of.values())[:_POSE_SAMPLES]):
        listing.refuse(
            f"{where.labels}: its rows could be boxes with keypoints, or polygons; "
            "in data.yaml, give kpt_shape for the first or `task: segment` for the second",
            all_splits,
        )
    rows = RowReader(description.names, description.keypoint_values, flag_files, our_copy)
    read_file = dota.read_labels if where.has_dota_rows else rows.read
    return {image: Entry(image, partial(read_file, file), images[image]) for image, file in file_of.items()}


def _label_folders(image_folder: Path) -> _LabelFolders:
    """Look for labels where `labels` takes the place of `images` in the path, and otherwise beside the images."""
    for top in (image_folder, *image_folder.parents):
        if top.name.lower() in ("images", "jpegimages"):  # the second is Darknet's
            below = image_folder.relative_to(top)
            flag_folder = folders.find(top.parent, f"{flags.FOLDER}/{below}")
            if labels := folders.find(top.parent, f"labels/{below}"):
                return _LabelFolders(labels, flag_folder)
            if labels := folders.find(top.parent, f"labelTxt/{below}"):
                return _LabelFolders(labels, flag_folder, has_dota_rows=True)
            if top.name.lower() == "images":
                return _LabelFolders(image_folder, flag_folder)
    return _LabelFolders(image_folder)


def _refuse_doubtful_pairs(
    listing: Listing, images: dict[Path, Splits], file_of: dict[Path, Path], orphans: list[Path]
) -> None:
    """Refuse two images that share a label file, and an image without one while a label file has no image."""
    owner_of = {file: image for image, file in file_of.items()}
    for image, splits in images.items():
        if image in file_of:
            owner = owner_of[file_of[image]]
            if owner != image:
                listing.refuse(f"{image}: has the same stem as {owner.name}, so labels cannot tell them apart", splits)
        elif orphans and folders.can_decode(image):
            listing.refuse(
                f"{image}: has no label file, while {orphans[0]} has no image; "
                "if neither was renamed, say what the image is with --missing-labels empty or skip",
                splits,
            )
