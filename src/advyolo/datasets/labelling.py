"""Turning a format's labels into boxes with numbered classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advyolo.core import limits
from advyolo.core.boxes import ANY_CLASS, Boxes
from advyolo.core.classes import ClassMap, distinct, plain
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.labels import Label


class Labelling:
    """Builds each image's boxes, and numbers the classes on the way.

    The classes in `fixed` come first, then those that the format `declared`, then the others as they are met.
    """

    def __init__(
        self, declared: Sequence[str], class_map: ClassMap, notes: list[str], fixed: Sequence[str] = ()
    ) -> None:
        limits.check("the list of classes", len(set(declared)), limits.CLASSES, "classes")
        self.names = list(distinct([*fixed, *map(class_map.rename, declared)]))
        self.outside: list[str] = []  # a note for each box that lies wholly outside its image
        self._ordered_count = len(self.names)
        self._class_map = class_map
        self._notes = notes
        self._index_by_plain_name = {plain(name): index for index, name in enumerate(self.names)}
        self._index_by_spelling: dict[str | None, int | None] = {None: ANY_CLASS}
        self._first_spellings: dict[str, str] = {}
        for name in declared:
            self._class_index(name)

    @property
    def spellings(self) -> list[str]:
        """Every class name that was met, as the files write it."""
        return [name for name in self._index_by_spelling if name is not None]

    def sorted_names(self) -> tuple[str, ...]:
        """Return the classes with the undeclared ones in alphabetical order, whichever image showed them first."""
        return (*self.names[: self._ordered_count], *sorted(self.names[self._ordered_count :], key=plain))

    def boxes(self, labels: list[Label], image: ImageFile) -> Boxes:
        """Build one image's boxes. They are clipped to it, and those without area or of a dropped class left out."""
        limits.check(image.path, len(labels), limits.BOXES_PER_IMAGE, "boxes")
        kept = []
        clipped = []
        indices = []
        for label in labels:
            inside = self._clip(label, image)
            index = self._class_index(label.name) if inside else None
            if index is not None:
                kept.append(label)
                clipped.append(inside)
                indices.append(index)
        if repeats := len(kept) - len(set(kept)):
            self._notes.append(f"{image.path}: {repeats} of its boxes repeat others, and each counts as an object")
        is_oriented = any(label.corners for label in kept)
        corners = [_corners(label) for label in kept] if is_oriented else None
        boxes = Boxes.of(clipped, indices, kinds=[label.kind for label in kept], corners=corners)
        if any(label.area for label in kept):
            sizes = [label.area or area for label, area in zip(kept, boxes.areas.tolist(), strict=True)]
            boxes = replace(boxes, sizes=np.array(sizes, np.float32))
        return boxes

    def _clip(self, label: Label, image: ImageFile) -> tuple[float, ...]:
        """Return the part of a box that lies in its image. If there is none, note that and return ()."""
        width, height = image.size
        left, top, right, bottom = label.xyxy
        if 0 <= left < right <= width and 0 <= top < bottom <= height:
            return label.xyxy
        inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if inside[0] < inside[2] and inside[1] < inside[3]:
            return inside
        note = f"{image.path}: the box {tuple(round(side, 1) for side in label.xyxy)} has no area in the image"
        self._notes.append(note)
        if left > width or top > height or right < -1 or bottom < -1:
            self.outside.append(note)
        return ()

    def _class_index(self, name: str | None) -> int | None:
        """Return a class's number, or None if the class map drops it."""
        if name is not None and name not in self._index_by_spelling:
            self._index_by_spelling[name] = self._add_spelling(name)
        return self._index_by_spelling[name]

    def _add_spelling(self, name: str) -> int | None:
        """Find or add the class of a name that is met for the first time."""
        first = self._first_spellings.setdefault(plain(name), name)
        if first != name:
            self._notes.append(f"the classes {first!r} and {name!r} are read as one")
        renamed = self._class_map.rename(name)
        if not renamed:
            return None
        if plain(renamed) not in self._index_by_plain_name:
            self._index_by_plain_name[plain(renamed)] = len(self.names)
            self.names.append(renamed)
            limits.check(f"class {name!r}", len(self.names), limits.CLASSES, "classes")
        return self._index_by_plain_name[plain(renamed)]


def _corners(label: Label) -> tuple[float, ...]:
    left, top, right, bottom = label.xyxy
    return label.corners or (left, top, right, top, right, bottom, left, bottom)
