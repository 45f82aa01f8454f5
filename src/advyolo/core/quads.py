"""Areas of quadrilaterals [N, 4, 2] and of their intersections."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PAIRS_AT_ONCE = 1024  # so that the temporaries stay in the processor's cache
_NEXT = [1, 2, 3, 0]
_PREVIOUS = [3, 0, 1, 2]


def convex(points: NDArray[Any]) -> NDArray[Any]:
    """Turn each four points into their convex hull, in order of angle.

    A point that lies inside the others becomes a copy of its neighbour.
    """
    points = points.astype(np.float64)
    spokes = points - points.mean(1, keepdims=True)
    angles = np.arctan2(spokes[..., 1], spokes[..., 0])
    points = np.take_along_axis(points, angles.argsort(1)[..., None], 1)
    inside = _cross(points - points[:, _PREVIOUS], points[:, _NEXT] - points) < 0
    return np.where(inside[..., None], points[:, _PREVIOUS], points)


def areas(quads: NDArray[Any]) -> NDArray[Any]:
    """Measure each convex quadrilateral, as half the cross product of its diagonals."""
    return np.abs(_cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])) / 2


def shared_areas(first: NDArray[Any], second: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """Measure the area that `first[rows]` shares with `second[columns]`, for quadrilaterals from `convex`.

    A polygon is the signed sum of the regions under its edges. So the shared area is minus half the signed sum, over
    pairs of edges, of the area between the two. This is continuous in the corners, where methods that look for the
    intersection's vertices, as OpenCV's does, fail on edges that nearly coincide.
    """
    ours = _edges(first)
    theirs = _edges(second)
    shared = np.empty(len(rows))
    for start in range(0, len(rows), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        left, right, level, slope, sign = ours.take(rows[some], 2)[:, :, None]
        other_left, other_right, other_level, other_slope, other_sign = theirs.take(columns[some], 2)[:, None]
        # The stretch of x that both edges span, and the vertical gap between them at each end of it.
        begin = np.maximum(left, other_left)
        width = (np.minimum(right, other_right) - begin).clip(0)
        gap = level - other_level + slope * (begin - left) - other_slope * (begin - other_left)
        last_gap = gap + (slope - other_slope) * width
        both = np.abs(gap) + np.abs(last_gap)
        crossing = (gap * last_gap).clip(None, 0) / both.clip(1e-300)  # edges that cross enclose two triangles
        between = width * (both / 2 + crossing)
        shared[some] = -(sign * other_sign * between).sum((0, 1)) / 2
    return shared.clip(0)


def _edges(quads: NDArray[Any]) -> NDArray[Any]:
    """Describe each edge by five numbers, as [5, 4, N]: left x, right x, y at the left, slope and direction in x."""
    x, y = quads.T
    next_x, next_y = quads[:, _NEXT].T
    run = next_x - x
    slope = (next_y - y) / np.where(run == 0, np.inf, run)
    return np.stack([np.minimum(x, next_x), np.maximum(x, next_x), np.where(run > 0, y, next_y), slope, np.sign(run)])


def _cross(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Compute the cross product of vectors in the plane."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
