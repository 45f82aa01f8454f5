"""The one box type, for labels and detections alike, and its geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advyolo.core import quads

Array = NDArray[Any]
Size = tuple[int, int]  # width, height
Window = tuple[int, int, int, int]  # left, top, right, bottom

OBJECT = 0
DIFFICULT = 1
CROWD = 2
ANY_CLASS = -1
SIZES = {"all": (0, 1e12), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e12)}  # COCO's


@dataclass(frozen=True, slots=True)
class Boxes:
    """Boxes in pixels.

    `kinds` tells objects from DIFFICULT ones, which a detector may find or miss, and from CROWD regions, inside which
    detections do not count. A region labelled ANY_CLASS covers every class. Oriented boxes also have `corners`
    [N, 4, 2]; `xyxy` is then the upright box of the same object, which may be tighter than their hull.

    Objects count as small, medium or large by their area in the original image. Labels may carry that in `sizes`, and
    those of a shrunk copy carry in `pixel_area` [1] how many of the original's pixels one of its own covers.
    """

    xyxy: Array
    labels: Array
    scores: Array
    kinds: Array
    corners: Array | None = None
    sizes: Array | None = None
    pixel_area: Array | None = None

    @classmethod
    def of(
        cls,
        xyxy: ArrayLike = (),
        labels: ArrayLike = (),
        scores: ArrayLike | None = None,
        kinds: ArrayLike | None = None,
        corners: ArrayLike | None = None,
    ) -> "Boxes":
        classes = np.asarray(labels, np.int64).reshape(-1)
        count = len(classes)
        return cls(
            np.asarray(xyxy, np.float32).reshape(count, 4),
            classes,
            np.ones(count, np.float32) if scores is None else np.asarray(scores, np.float32).reshape(count),
            np.zeros(count, np.int8) if kinds is None else np.asarray(kinds, np.int8).reshape(count),
            None if corners is None else np.asarray(corners, np.float32).reshape(count, 4, 2),
        )

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        if not parts:
            return cls.of()
        oriented = any(part.corners is not None for part in parts)
        return cls(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.kinds for part in parts]),
            np.concatenate([part.polygons for part in parts]) if oriented else None,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array | slice) -> "Boxes":
        corners, sizes = (None if field is None else field[index] for field in (self.corners, self.sizes))
        fields = self.xyxy[index], self.labels[index], self.scores[index], self.kinds[index]
        return Boxes(*fields, corners, sizes, self.pixel_area)

    @property
    def objects(self) -> "Boxes":
        """Without the regions, which are no objects."""
        return self[self.kinds != CROWD]

    @property
    def sides(self) -> Array:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def areas(self) -> Array:
        return self.sides.prod(1)

    @property
    def original_areas(self) -> Array:
        if self.sizes is not None:
            return self.sizes
        return self.areas if self.pixel_area is None else self.areas * self.pixel_area

    @property
    def polygons(self) -> Array:
        return self.corners if self.corners is not None else corners_of(self.xyxy)

    def transformed(self, matrix: ArrayLike) -> "Boxes":
        """Under a 2×3 affine map."""
        affine = np.asarray(matrix, np.float32)
        linear = affine[:2, :2].T
        shift = affine[:2, 2]
        corners = None if self.corners is None else self.corners @ linear + shift
        stays_upright = np.count_nonzero(linear) <= 2
        outline = corners_of(self.xyxy) @ linear + shift if corners is None or stays_upright else corners
        return replace(self, xyxy=hull(outline), corners=corners)

    def resized(self, before: Size, after: Size) -> "Boxes":
        return self.transformed([[after[0] / before[0], 0, 0], [0, after[1] / before[1], 0]])

    def shifted(self, right: float, down: float) -> "Boxes":
        return self.transformed([[1, 0, right], [0, 1, down]])

    def clipped(self, size: Size) -> "Boxes":
        return replace(self, xyxy=self.xyxy.clip(0, np.asarray(size * 2, np.float32)))

    def cropped(self, window: Window, visible: float = 0.3) -> "Boxes":
        """Those with more than the `visible` share of their area in the window, in its coordinates."""
        left, top, right, bottom = window
        inside = self.shifted(-left, -top).clipped((right - left, bottom - top))
        return inside[inside.areas > visible * self.areas]

    def relabelled(self, mapping: Array) -> "Boxes":
        """With label `i` turned into `mapping[i]`; boxes mapped to a negative label are dropped."""
        everyone = self.labels == ANY_CLASS
        labels = np.append(mapping, ANY_CLASS)[self.labels]
        return replace(self, labels=labels)[everyone | (labels >= 0)]


def hull(points: Array) -> Array:
    """Upright boxes around polygons [N, P, 2]."""
    return np.concatenate([points.min(1), points.max(1)], 1)


def corners_of(xyxy: Array) -> Array:
    return xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def size_ranges(areas: Array) -> Array:
    """Whether each area falls in each of SIZES, whose ends overlap."""
    least, most = np.array(list(SIZES.values())).T
    return (areas[:, None] >= least) & (areas[:, None] <= most)


def union_area(xyxy: Array) -> float:
    """The area that upright boxes cover together."""
    left, top, right, bottom = xyxy[xyxy[:, 1].argsort()].astype(np.float64).T
    area = 0.0
    for start, end in pairwise(np.unique([left, right])):
        spanning = (left <= start) & (right >= end)
        reached = np.maximum.accumulate(np.append(-np.inf, bottom[spanning]))
        area += (end - start) * (reached[1:] - np.maximum(top[spanning], reached[:-1])).sum()
    return area


def intersections(first: Boxes, second: Boxes) -> Array:
    """Areas shared by each pair of upright boxes."""
    a = first.xyxy[:, None]
    b = second.xyxy[None]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return width.clip(0) * height.clip(0)


def overlaps(found: Boxes, truth: Boxes, oriented: bool = False) -> Array:
    """IoU of each pair; against a crowd region, the share of the found box that lies inside it."""
    if oriented:
        first = quads.convex(found.polygons)
        second = quads.convex(truth.polygons)
        found_areas = quads.areas(first)
        truth_areas = quads.areas(second)
        shared = intersections(replace(found, xyxy=hull(found.polygons)), replace(truth, xyxy=hull(truth.polygons)))
        rows, columns = shared.nonzero()
        shared[rows, columns] = quads.shared_areas(first, second, rows, columns)
    else:
        shared = intersections(found, truth)
        found_areas = found.areas
        truth_areas = truth.areas
    union = np.where(truth.kinds == CROWD, found_areas[:, None], found_areas[:, None] + truth_areas - shared)
    return shared / union.clip(1e-9)
