"""What the XML formats share."""

from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element

from advyolo.core import limits
from advyolo.core.boxes import DIFFICULT, OBJECT
from advyolo.core.errors import InputError, require
from advyolo.core.parsing import child_text, flag, number, read_xml
from advyolo.datasets.listing import Label


def read_document(path: Path, tag: str) -> Element:
    document = read_xml(path)
    require(document.tag == tag.lower(), f"{path}: expected <{tag}>, but found <{document.tag}>")
    return document


def read_objects(path: Path, document: Element, tag: str, parse: Callable[[Element], Label]) -> list[Label]:
    labels = []
    for count, element in enumerate(document.iter(tag), 1):
        limits.check(path, count, limits.BOXES_PER_IMAGE, "boxes")
        try:
            labels.append(parse(element))
        except ValueError as error:
            raise InputError(f"{path}, object {count}: {error}") from error
    return labels


def numbers(element: Element, *tags: str) -> list[float]:
    return [number(child_text(element, tag)) for tag in tags]


def stated_size(document: Element, prefix: str) -> list[str]:
    """Tools that do not know it write nothing, 0 or a word."""
    sides = ((document.findtext(f"{prefix}{side}") or "").strip() for side in ("width", "height"))
    return [side if side[:1].isdecimal() else "" for side in sides]


def kind_of(element: Element) -> int:
    return DIFFICULT if flag(element.findtext("difficult")) else OBJECT
