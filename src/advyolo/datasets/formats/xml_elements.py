"""What the formats with one XML file for each image share."""

from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core import limits
from advyolo.core.boxes import DIFFICULT, OBJECT
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import flag, number, read_xml
from advyolo.datasets.labels import Label


def read_document(path: Path, root_tag: str) -> Element:
    """Read an XML file, and refuse it unless its root has this tag."""
    document = read_xml(path)
    require(document.tag == root_tag.lower(), f"{path}: expected <{root_tag}>, but found <{document.tag}>")
    return document


def read_objects(path: Path, document: Element, tag: str, parse: Callable[[Element], Label]) -> list[Label]:
    """Parse each element with this tag. A ValueError from `parse` is given the file and the object's number."""
    labels = []
    for count, element in enumerate(document.iter(tag), 1):
        limits.check(path, count, limits.BOXES_PER_IMAGE, "boxes")
        try:
            labels.append(parse(element))
        except ValueError as error:
            raise InputError(f"{path}, object {count}: {error}") from error
    return labels


def optional_text(element: Element, tag: str) -> str:
    """Return a child's text without the space around it, or "" if there is no such child."""
    return (element.findtext(tag) or "").strip()


def child_text(element: Element, tag: str) -> str:
    """Return the text of a child that must have some."""
    text = optional_text(element, tag)
    if not text:
        raise ValueError(f"<{element.tag}> has no <{tag}>")
    return text


def child_numbers(element: Element, *tags: str) -> list[float]:
    """Return the number in each of these children."""
    return [number(child_text(element, tag)) for tag in tags]


def stated_size(document: Element, prefix: str) -> list[str]:
    """Return the image's width and height as written, or "" where a tool that did not know them wrote a word."""
    sides = [optional_text(document, f"{prefix}{side}") for side in ("width", "height")]
    return [side if side[:1].isdecimal() else "" for side in sides]


def kind_of(element: Element) -> int:
    """Tell an ordinary object from one that is marked as difficult."""
    return DIFFICULT if flag(element.findtext("difficult")) else OBJECT
