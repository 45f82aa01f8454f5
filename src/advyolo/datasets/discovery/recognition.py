"""Telling a dataset's format from its layout."""

from collections.abc import Callable
from pathlib import Path

from advyolo.core.errors import InputError, require, unknown
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, unread_files
from advyolo.datasets.formats import (
    coco,
    cvat,
    darknet,
    dota,
    fair1m,
    geojson,
    hrsc,
    labelme,
    nwpu,
    unlabelled,
    visdrone,
    voc,
    xview,
    yolo,
)
from advyolo.datasets.listing import Listing

# In the order in which they are tried: the more particular layouts first.
FORMATS: dict[str, Callable[[Path, Choices], Listing | None]] = {
    "nwpu": nwpu.read,
    "hrsc2016": hrsc.read,
    "yolo": yolo.read,
    "dota": dota.read,
    "visdrone": visdrone.read,
    "fair1m": fair1m.read,
    "voc": voc.read,
    "coco": coco.read,
    "xview": xview.read,
    "geojson": geojson.read,
    "darknet": darknet.read,
    "cvat": cvat.read,
    "labelme": labelme.read,
    "images": unlabelled.read,
}
_ALIASES = {"dior": "voc", "rolabelimg": "voc", "hrsc": "hrsc2016", "x-anylabeling": "labelme"}
_FIXED_LAYOUTS = ("nwpu", "yolo", "darknet", "images")  # these know where their images and labels are
# A tool's working files often stay beside the labels that were converted from or to them. The others then win.
_WORKING_FORMATS = ("darknet", "cvat", "labelme")


def recognise(path: Path, format: str | None, choices: Choices) -> tuple[str, Listing]:
    """List a dataset in the given format, or else in the first that fits. Returns the format's name and the listing."""
    candidates = _candidates(format, choices)
    for index, name in enumerate(candidates):
        listing = FORMATS[name](path, choices)
        if listing is None:
            continue
        leftovers = unread_files.find(path, listing)
        if not format:
            _refuse_if_in_doubt(path, name, listing, leftovers.labels, candidates[index + 1 :], choices)
        if name in ("yolo", "darknet") and not choices.missing_labels:
            unread_files.refuse_falsely_empty_images([*leftovers.labels, *listing.orphans], listing)
        unread_files.add_notes(path, leftovers.labels + leftovers.images, listing, name)
        _drop_undecodable_images(path, listing)
        return name, listing
    what = f"labels with {choices.labels!r} in their path" if choices.labels else "dataset"
    raise InputError(f"{path}: found no {what} there; looked for the layouts {', '.join(candidates)}")


def _candidates(format: str | None, choices: Choices) -> list[str]:
    """List the formats to try, in order."""
    names_folders = choices.images or choices.labels
    if not format:
        return [name for name in FORMATS if not (names_folders and name in _FIXED_LAYOUTS)]
    name = _ALIASES.get(format.lower(), format.lower())
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    require(not (names_folders and name in _FIXED_LAYOUTS), f"--images and --labels do not go with --format {name}")
    return ["yolo", "darknet"] if name == "yolo" else [name]  # people call both YOLO


def _refuse_if_in_doubt(
    path: Path, format: str, listing: Listing, unread: list[Path], untried: list[str], choices: Choices
) -> None:
    """Refuse a format that we chose ourselves if the label files that it leaves `unread` could change the figures."""
    if format == "images":
        if signs := unread or unread_files.masks(path, listing):
            known = ", ".join(name for name in FORMATS if name != "images")
            raise InputError(
                f"{signs[0]}: looks like labels, but {path} has no layout that is known; convert them to one of "
                f"{known}, add a data.yaml for YOLO's, or ignore them with --format images"
            )
        unread_files.note_labels_outside(path, listing)
    elif unread and not listing.format_is_certain:
        for other in untried:
            if other in _WORKING_FORMATS and format not in _WORKING_FORMATS:
                continue
            if rival_files := _files_read_as(other, path, choices).intersection(unread):
                raise InputError(
                    f"{path}: has labels as {format} ({min(listing.files)}) and as {other} ({min(rival_files)}); "
                    "choose with --format"
                )
        if not choices.labels:
            unread_files.refuse_unread_validation(path, unread, listing)


def _files_read_as(format: str, path: Path, choices: Choices) -> set[Path]:
    """Return the label files that a format would read, or none if it cannot label any image."""
    try:
        listing = FORMATS[format](path, choices)
    except InputError:
        return set()
    if listing is None or not any(entry.read_labels for entry in listing.entries):
        return set()
    return listing.files


def _drop_undecodable_images(path: Path, listing: Listing) -> None:
    """Skip images of a kind that we cannot decode. One that has labels stays, and is refused when it is opened."""
    kept = []
    for entry in listing.entries:
        if entry.read_labels or folders.can_decode(entry.image):
            kept.append(entry)
        else:
            listing.note(f"{entry.image}: is a kind of image that is not read, so it is skipped", entry.splits)
    listing.entries = kept
    if not kept:
        for remark in listing.remarks:
            require(not remark.fatal, remark.text)
        first_remark = f"; {listing.remarks[0].text}" if listing.remarks else ""
        raise InputError(f"{path}: found no images to read{first_remark}")
