"""HRSC2016 as published, with its class tree folded into the paper's five classes."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import cv2

from advyolo.core.boxes import Size
from advyolo.core.parsing import child_text, whole
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders, layouts
from advyolo.datasets.formats import xml_elements as elements
from advyolo.datasets.listing import Label, Listing, at_size, upright

_FIRST_ID = 100_000_000
_CLASSES = {
    "aircraft carrier": (2, 5, 6, 12, 13, 16, 31, 32, 33),
    "warship": (3, 7, 8, 9, 10, 11, 14, 15, 17, 19, 28, 29),
    "cargo ship": (4, 18, 20, 22, 24, 25, 26, 30),
    "submarine": (27,),
    "other ship": (1,),
}
_NAME_OF = {_FIRST_ID + offset: name for name, offsets in _CLASSES.items() for offset in offsets}


def read(root: Path, choices: Choices) -> Listing | None:
    found = (
        layouts.Part(f, folders.named(f, "allimages"), folders.named(f, "annotations"))
        for f in folders.subfolders(root)
    )
    parts = [part for part in found if part.images]
    # Train and Test repeat the images of FullDataSet.
    official = [part for part in parts if part.folder != root and folders.split_named_in(part.folder.name)]
    listing = layouts.read_parts(root, official or parts, ".xml", partial(_labels, choices), choices, tuple(_CLASSES))
    if listing:
        listing.settled = True
        listing.remarks = [remark for remark in listing.remarks if "annotation_fmt" not in remark.text.lower()]
    return listing


def _labels(choices: Choices, path: Path, size: Size, notes: list[str]) -> list[Label]:
    document = elements.read_document(path, "HRSC_Image")
    labels = elements.read_objects(path, document, "hrsc_object", _object)
    return at_size(labels, elements.stated_size(document, "img_size"), size, path, choices)


def _object(element: Element) -> Label:
    if (class_id := whole(child_text(element, "class_id"))) not in _NAME_OF:
        raise ValueError(f"Class_ID {class_id} is not in HRSC2016's class tree")
    left, top, right, bottom = elements.numbers(element, "box_xmin", "box_ymin", "box_xmax", "box_ymax")
    x, y, width, height, angle = elements.numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
    corners = tuple(cv2.boxPoints(((x, y), (width, height), math.degrees(angle))).ravel().tolist())
    return upright(_NAME_OF[class_id], left, top, right, bottom, elements.kind_of(element))._replace(corners=corners)
