"""From a format's labels to boxes, with their classes numbered."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advyolo.core import limits
from advyolo.core.boxes import ANY_CLASS, Boxes
from advyolo.core.classes import ClassMap, distinct, plain
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.listing import Label


class Labelling:
    """Numbers classes as they are met, after the `known` and the declared. Keeps the boxes that miss their images."""

    def __init__(
        self, declared: Sequence[str], class_map: ClassMap, notes: list[str], known: Sequence[str] = ()
    ) -> None:
        limits.check("the list of classes", len(set(declared)), limits.CLASSES, "classes")
        self.names = list(distinct([*known, *map(class_map.rename, declared)]))
        self.outside: list[str] = []
        self._declared = len(self.names)
        self._class_map = class_map
        self._notes = notes
        self._by_plain = {plain(name): index for index, name in enumerate(self.names)}
        self._by_spelling: dict[str | None, int | None] = {None: ANY_CLASS}
        self._first_spellings: dict[str, str] = {}
        for name in declared:
            self._index(name)

    @property
    def spellings(self) -> list[str]:
        return [name for name in self._by_spelling if name is not None]

    def sorted(self) -> tuple[str, ...]:
        return (*self.names[: self._declared], *sorted(self.names[self._declared :], key=plain))

    def boxes(self, labels: list[Label], image: ImageFile) -> Boxes:
        limits.check(image.path, len(labels), limits.BOXES_PER_IMAGE, "boxes")
        width, height = image.size
        clipped = []
        indices = []
        kept = []
        for label in labels:
            left, top, right, bottom = label.xyxy
            inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
            if inside[2] <= inside[0] or inside[3] <= inside[1]:
                note = f"{image.path}: the box {tuple(round(v, 1) for v in label.xyxy)} has no area in the image"
                self._notes.append(note)
                if left > width or top > height or right < -1 or bottom < -1:
                    self.outside.append(note)
            elif (index := self._index(label.name)) is not None:
                clipped.append(inside)
                indices.append(index)
                kept.append(label)
        if twice := len(kept) - len(set(kept)):
            self._notes.append(f"{image.path}: {twice} of its boxes repeat others, and each counts as an object")
        corners = None
        if any(label.corners for label in kept):
            corners = [label.corners or [label.xyxy[i] for i in (0, 1, 2, 1, 2, 3, 0, 3)] for label in kept]
        boxes = Boxes.of(clipped, indices, kinds=[label.kind for label in kept], corners=corners)
        if any(label.area for label in kept):
            sizes = [label.area or area for label, area in zip(kept, boxes.areas.tolist(), strict=True)]
            return replace(boxes, sizes=np.array(sizes, np.float32))
        return boxes

    def _index(self, name: str | None) -> int | None:
        """None for a class that the class map drops."""
        if name is not None and name not in self._by_spelling:
            if (first := self._first_spellings.setdefault(plain(name), name)) != name:
                self._notes.append(f"the classes {first!r} and {name!r} are read as one")
            renamed = self._class_map.rename(name)
            if renamed and self._by_plain.setdefault(plain(renamed), len(self.names)) == len(self.names):
                self.names.append(renamed)
                limits.check(f"class {name!r}", len(self.names), limits.CLASSES, "classes")
            self._by_spelling[name] = self._by_plain[plain(renamed)] if renamed else None
        return self._by_spelling[name]
