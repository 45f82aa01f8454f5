"""What a format's reader returns: images, each with its splits and a way to read its labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from advyolo.core.boxes import OBJECT, Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import located, number
from advyolo.datasets.choices import Choices

Splits = tuple[str, ...]


class Label(NamedTuple):
    """A box in pixels, with its four `corners` if it is oriented. A region without a name covers every class."""

    name: str | None
    xyxy: tuple[float, ...]
    kind: int = OBJECT
    corners: tuple[float, ...] | None = None
    area: float | None = None


def upright(name: str | None, left: float, top: float, right: float, bottom: float, kind: int = OBJECT) -> Label:
    if right < left or bottom < top:
        raise ValueError("the box has a negative width or height")
    return Label(name, (left, top, right, bottom), kind)


def polygon(name: str | None, points: Sequence[float], kind: int = OBJECT) -> Label:
    xs = points[0::2]
    ys = points[1::2]
    return Label(name, (min(xs), min(ys), max(xs), max(ys)), kind, tuple(points) if len(points) == 8 else None)


def rotated(name: str, x: float, y: float, width: float, height: float, angle: float, kind: int = OBJECT) -> Label:
    """A box turned about its centre, clockwise on the screen, in radians."""
    if width < 0 or height < 0:
        raise ValueError("the box has a negative width or height")
    cos = math.cos(angle)
    sin = math.sin(angle)
    spokes = [(across * width / 2, down * height / 2) for across, down in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return polygon(name, [value for u, v in spokes for value in (x + u * cos - v * sin, y + u * sin + v * cos)], kind)


def at_size(labels: list[Label], stated: Sequence[object], size: Size, where: object, choices: Choices) -> list[Label]:
    """Labels from a file that may state another width and height than its image has."""
    if not labels or choices.label_size == "image" or not all(stated):
        return labels
    with located(where):
        width, height = map(number, stated)
    if min(width, height) <= 0 or (width, height) == size:
        return labels
    if choices.label_size is None:
        turned = " (one of them may be turned by an orientation tag)" if (height, width) == size else ""
        raise InputError(
            f"{where}: states {width:g}×{height:g} px, but its image is {size[0]}×{size[1]}{turned}; scale its boxes "
            "to the image with --label-size stated, or take them as they are with --label-size image"
        )
    scale = size[0] / width, size[1] / height

    def scaled(values: Sequence[float]) -> tuple[float, ...]:
        return tuple(value * scale[at % 2] for at, value in enumerate(values))

    return [
        Label(name, scaled(xyxy), kind, corners and scaled(corners), area and area * scale[0] * scale[1])
        for name, xyxy, kind, corners, area in labels
    ]


Labels = Callable[[Size, list[str]], list[Label]]  # from the image's size, and the notes to add to
LabelReader = Callable[[Path, Size, list[str]], list[Label]]


@dataclass(frozen=True, slots=True)
class Entry:
    """`origin` is the annotation file, where one serves many images. For `pixel_area`, see `Boxes`."""

    image: Path
    labels: Labels | None = None
    splits: Splits = ()
    origin: Path | None = None
    pixel_area: float | None = None


class Remark(NamedTuple):
    """What was skipped or doubted in some splits, or with None in all. One that is `fatal` refuses those splits."""

    text: str
    splits: Splits | None = None
    fatal: bool = False


class Catalogue(NamedTuple):
    """The ids that a COCO annotation file gives to images and classes."""

    path: Path
    splits: Splits
    images: dict[str, Path]
    categories: dict[str, str]


@dataclass
class Listing:
    """`names` are the classes that the format declares; those that its labels name besides are added.

    `files` are the label files that are accounted for, and `passed_over` the images that a remark names. A `settled`
    layout leaves no doubt of its format.
    """

    names: Sequence[str] = ()
    entries: list[Entry] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    orphans: list[Path] = field(default_factory=list)
    passed_over: set[Path] = field(default_factory=set)
    catalogues: list[Catalogue] = field(default_factory=list)
    settled: bool = False

    def note(self, text: str, splits: Splits | None = None) -> None:
        self.remarks.append(Remark(text, splits))

    def refuse(self, text: str, splits: Splits | None = None) -> None:
        self.remarks.append(Remark(text, splits, True))

    def add_orphan(self, labels: Path, splits: Splits) -> None:
        self.orphans.append(labels)
        self.note(f"{labels}: has no image", splits)

    def add_unlabelled(self, image: Path, splits: Splits, treatment: str, why: str = "has no label file") -> None:
        """`treatment` is a value of --missing-labels."""
        if treatment == "empty":
            self.entries.append(Entry(image, None, splits))
        self.passed_over.add(image)
        outcome = "counts as holding no objects" if treatment == "empty" else "is skipped"
        self.note(f"{image}: {why}, so it {outcome}", splits)

    def merge_repeats(self) -> None:
        """An image that several annotation files hold is read once, in all their splits, provided that they agree."""
        by_image = defaultdict(list)
        for entry in self.entries:
            by_image[entry.image].append(entry)
        self.entries = []
        for first, *others in by_image.values():
            if others:
                splits = tuple(dict.fromkeys(split for entry in (first, *others) for split in entry.splits))
                self.entries.append(replace(first, labels=partial(_agreed, [first, *others]), splits=splits))
            else:
                self.entries.append(first)


def _agreed(entries: list[Entry], size: Size, notes: list[str]) -> list[Label]:
    first, *others = entries
    labels, *rivals = (entry.labels(size, notes) if entry.labels else [] for entry in entries)
    for other, rival in zip(others, rivals, strict=True):
        if Counter(rival) != Counter(labels):
            raise InputError(
                f"{first.origin} and {other.origin}: label {first.image} differently; "
                "give one of them as the data, or choose with --labels"
            )
        if other.splits == first.splits:
            notes.append(f"{first.origin} and {other.origin}: hold the same images, which are read once")
    return labels
