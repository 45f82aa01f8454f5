"""Telling a dataset's format from its layout."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from advyolo.core.errors import InputError, require, unknown
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, unread_files
from advyolo.datasets.formats import coco, dota, fair1m, geojson, hrsc, nwpu, unlabelled, visdrone, voc, xview, yolo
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
    "images": unlabelled.read,
}
_ALIASES = {"dior": "voc", "rolabelimg": "voc", "hrsc": "hrsc2016"}
_FIXED = ("nwpu", "yolo", "images")  # these know where their images and labels are


def recognise(path: Path, format: str | None, choices: Choices) -> tuple[str, Listing]:
    wanted = format and _ALIASES.get(format.lower(), format.lower())
    if wanted and wanted not in FORMATS:
        raise unknown("format", wanted, FORMATS)
    tried = [wanted] if wanted else list(FORMATS)
    if choices.images or choices.labels:
        require(wanted not in _FIXED, f"--images and --labels do not go with --format {wanted}")
        tried = [name for name in tried if name not in _FIXED]
    for at, name in enumerate(tried):
        if (listing := FORMATS[name](path, choices)) is not None:
            _account_for_strays(path, name, listing, tried[at + 1 :] if not wanted else None, choices)
            return name, _without_unread_images(path, listing)
    what = f"labels with {choices.labels!r} in their path" if choices.labels else "dataset"
    raise InputError(f"{path}: found no {what} there; looked for the layouts {', '.join(tried)}")


def _account_for_strays(path: Path, format: str, listing: Listing, others: list[str] | None, choices: Choices) -> None:
    """`others` are the formats not yet tried; None where the user named this one, and so wants the rest ignored."""
    unread, images = unread_files.find(path, listing)
    if others is not None and format == "images":
        if signs := unread or unread_files.masks(path, listing):
            raise InputError(
                f"{signs[0]}: looks like labels, but {path} has no layout that is known; convert them to one of "
                f"{', '.join(list(FORMATS)[:-1])}, add a data.yaml for YOLO's, or ignore them with --format images"
            )
        unread_files.name_those_beside(path, listing)
    elif others is not None and unread and not listing.settled:
        _refuse_rivals(path, format, listing, set(unread), others, choices)
        if not choices.labels:
            unread_files.refuse_for_validation(path, unread, listing)
    if format == "yolo" and not choices.missing_labels:
        unread_files.refuse_for_the_unlabelled([*unread, *listing.orphans], listing)
    unread_files.name(path, unread + images, listing, format)


def _refuse_rivals(
    path: Path, format: str, listing: Listing, unread: set[Path], others: list[str], choices: Choices
) -> None:
    for other in others:
        rival = None
        with suppress(InputError):  # what cannot be read is no second reading, and is named all the same
            rival = FORMATS[other](path, choices)
        if rival and any(entry.labels for entry in rival.entries) and (files := rival.files & unread):
            raise InputError(
                f"{path}: has labels as {format} ({min(listing.files)}) and as {other} ({min(files)}); "
                "choose with --format"
            )


def _without_unread_images(path: Path, listing: Listing) -> Listing:
    """One that has labels stays, and is refused when it is opened."""
    entries = listing.entries
    listing.entries = []
    for entry in entries:
        if entry.labels or folders.is_read(entry.image):
            listing.entries.append(entry)
        else:
            listing.note(f"{entry.image}: is a kind of image that is not read, so it is skipped", entry.splits)
    if not listing.entries:
        for remark in listing.remarks:
            require(not remark.fatal, remark.text)
        raise InputError(f"{path}: found no images to read" + "".join(f"; {r.text}" for r in listing.remarks[:1]))
    return listing
