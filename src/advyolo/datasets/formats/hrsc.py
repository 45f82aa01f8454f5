"""HRSC2016 as published, with its class tree folded into the paper's five classes."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import cv2

from advyolo.core.boxes import Size
from advyolo.core.parsing import whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, layouts
from advyolo.datasets.formats.xml_elements import (
    child_numbers,
    child_text,
    kind_of,
    read_document,
    read_objects,
    stated_size,
)
from advyolo.datasets.labels import Label, fit_to_image, upright
from advyolo.datasets.listing import Listing

_ID_BASE = 100_000_000
_CLASSES = {  # each with its values of Class_ID, less the base
    "aircraft carrier": (2, 5, 6, 12, 13, 16, 31, 32, 33),
    "warship": (3, 7, 8, 9, 10, 11, 14, 15, 17, 19, 28, 29),
    "cargo ship": (4, 18, 20, 22, 24, 25, 26, 30),
    "submarine": (27,),
    "other ship": (1,),
}
_NAME_BY_ID = {_ID_BASE + offset: name for name, offsets in _CLASSES.items() for offset in offsets}
_TEMPLATE = "annotation_fmt"  # the archive holds this blank form among its label files


def read(root: Path, choices: Choices) -> Listing | None:
    """List HRSC2016: its folders Train and Test if it has them, since FullDataSet repeats their images."""
    parts = []
    for folder in folders.subfolders(root):
        if image_folders := folders.named(folder, "allimages"):
            parts.append(layouts.Part(folder, image_folders, folders.named(folder, "annotations")))
    splits = [part for part in parts if part.folder != root and folders.split_named_in(part.folder.name)]
    files = layouts.LabelFiles(".xml", partial(_read_labels, choices))
    listing = layouts.read_parts(root, splits or parts, files, choices, tuple(_CLASSES))
    if listing:
        listing.format_is_certain = True
        listing.remarks = [remark for remark in listing.remarks if _TEMPLATE not in remark.text.lower()]
    return listing


def _read_labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    document = read_document(path, "HRSC_Image")
    labels = read_objects(path, document, "hrsc_object", _parse_object)
    return fit_to_image(labels, stated_size(document, "img_size"), size, path, choices)


def _parse_object(element: Element) -> Label:
    """Parse one ship, which has both an upright and an oriented box."""
    class_id = whole(child_text(element, "class_id"))
    if class_id not in _NAME_BY_ID:
        raise ValueError(f"Class_ID {class_id} is not in HRSC2016's class tree")
    left, top, right, bottom = child_numbers(element, "box_xmin", "box_ymin", "box_xmax", "box_ymax")
    x, y, width, height, angle = child_numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
    corners = cv2.boxPoints(((x, y), (width, height), math.degrees(angle)))
    label = upright(_NAME_BY_ID[class_id], left, top, right, bottom, kind_of(element))
    return label._replace(corners=tuple(corners.ravel().tolist()))
