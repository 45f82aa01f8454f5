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
        """Make boxes from lists or arrays. By default each is an ordinary object with a score of 1."""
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
        """Put several sets of boxes together. If any is oriented, all become so."""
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
        return Boxes(
            xyxy=self.xyxy[index],
            labels=self.labels[index],
            scores=self.scores[index],
            kinds=self.kinds[index],
            corners=None if self.corners is None else self.corners[index],
            sizes=None if self.sizes is None else self.sizes[index],
            pixel_area=self.pixel_area,
        )

    @property
    def objects(self) -> "Boxes":
        """The boxes without the crowd regions, which are no objects."""
        return self[self.kinds != CROWD]

    @property
    def sides(self) -> Array:
        """The width and the height of each upright box, as [N, 2]."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def areas(self) -> Array:
        """The area of each upright box, in these pixels."""
        return self.sides.prod(1)

    @property
    def original_areas(self) -> Array:
        """The area of each object in the original image, which decides its size range."""
        if self.sizes is not None:
            return self.sizes
        return self.areas if self.pixel_area is None else self.areas * self.pixel_area

    @property
    def polygons(self) -> Array:
        """The four corners of each box, as [N, 4, 2], whether it is oriented or upright."""
        return self.corners if self.corners is not None else corners_of(self.xyxy)

    def transformed(self, matrix: ArrayLike) -> "Boxes":
        """Move the boxes by a 2×3 affine map."""
        affine = np.asarray(matrix, np.float32)
        linear = affine[:2, :2].T
        shift = affine[:2, 2]
        upright = hull(corners_of(self.xyxy) @ linear + shift)
        if self.corners is None:
            return replace(self, xyxy=upright)
        corners = self.corners @ linear + shift
        # Scaling, flips and quarter turns keep an upright box tight. Other turns do not.
        stays_upright = np.count_nonzero(linear) <= 2
        return replace(self, xyxy=upright if stays_upright else hull(corners), corners=corners)

    def resized(self, before: Size, after: Size) -> "Boxes":
        """Move the boxes as their image is resized from one size to another."""
        return self.transformed([[after[0] / before[0], 0, 0], [0, after[1] / before[1], 0]])

    def shifted(self, right: float, down: float) -> "Boxes":
        """Move the boxes by so many pixels."""
        return self.transformed([[1, 0, right], [0, 1, down]])

    def clipped(self, size: Size) -> "Boxes":
        """Cut the upright boxes to an image of this size. Oriented corners stay as they are."""
        width, height = size
        return replace(self, xyxy=self.xyxy.clip(0, np.array([width, height, width, height], np.float32)))

    def cropped(self, window: Window, visible: float = 0.3) -> "Boxes":
        """Keep the boxes with more than the `visible` share of their area in a window, in its coordinates."""
        left, top, right, bottom = window
        inside = self.shifted(-left, -top).clipped((right - left, bottom - top))
        return inside[inside.areas > visible * self.areas]

    def relabelled(self, mapping: Array) -> "Boxes":
        """Turn each label `i` into `mapping[i]`, and drop the boxes that this gives a negative label."""
        covers_all_classes = self.labels == ANY_CLASS
        labels = np.append(mapping, ANY_CLASS)[self.labels]  # ANY_CLASS is -1, so it picks the appended entry
        return replace(self, labels=labels)[covers_all_classes | (labels >= 0)]


def hull(points: Array) -> Array:
    """Find the upright box around each polygon of [N, P, 2]."""
    return np.concatenate([points.min(1), points.max(1)], 1)


def corners_of(xyxy: Array) -> Array:
    """List the four corners of each upright box, clockwise from the top left, as [N, 4, 2]."""
    return xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def size_ranges(areas: Array) -> Array:
    """Say whether each area falls in each of SIZES, as [N, 4]. An area on a border falls in both ranges."""
    smallest, largest = np.array(list(SIZES.values())).T
    return (areas[:, None] >= smallest) & (areas[:, None] <= largest)


def union_area(xyxy: Array) -> float:
    """Measure the area that upright boxes cover together, one vertical strip at a time."""
    left, top, right, bottom = xyxy[xyxy[:, 1].argsort()].astype(np.float64).T
    area = 0.0
    for start, end in pairwise(np.unique([left, right])):
        spanning = (left <= start) & (right >= end)
        # Going down the strip, each box adds what it covers below the lowest point that earlier ones reached.
        reached = np.maximum.accumulate(np.append(-np.inf, bottom[spanning]))
        area += (end - start) * (reached[1:] - np.maximum(top[spanning], reached[:-1])).sum()
    return area


def intersections(first: Boxes, second: Boxes) -> Array:
    """Measure the area that each upright box of `first` shares with each of `second`."""
    a = first.xyxy[:, None]
    b = second.xyxy[None]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return width.clip(0) * height.clip(0)


def overlaps(found: Boxes, truth: Boxes, oriented: bool = False) -> Array:
    """Compute the IoU of each detection with each label.

    Against a crowd region, it is the share of the detection that lies inside the region, as in COCO.
    """
    if oriented:
        first = quads.convex(found.polygons)
        second = quads.convex(truth.polygons)
        found_areas = quads.areas(first)
        truth_areas = quads.areas(second)
        # Only the pairs whose hulls meet need the exact area, which is slow.
        shared = intersections(replace(found, xyxy=hull(found.polygons)), replace(truth, xyxy=hull(truth.polygons)))
        rows, columns = shared.nonzero()
        shared[rows, columns] = quads.shared_areas(first, second, rows, columns)
    else:
        shared = intersections(found, truth)
        found_areas = found.areas
        truth_areas = truth.areas
    union = np.where(truth.kinds == CROWD, found_areas[:, None], found_areas[:, None] + truth_areas - shared)
    return shared / union.clip(1e-9)
