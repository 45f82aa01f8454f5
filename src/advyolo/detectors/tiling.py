"""Detecting in a large scene, tile by tile."""

from collections.abc import Sequence

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import Tile, letterboxed, size_of, tiles, unletterboxed
from advyolo.core.runtime import in_lanes
from advyolo.detectors.base import Detector
from advyolo.detectors.suppression import unsuppressed

_SEAM = 8  # pixels; two tiles may disagree by this much about which side of a seam a centre is on


def predict_tiled(detector: Detector, scene: Array, max_detections: int, lanes: int) -> Boxes:
    """Detect objects in overlapping tiles at the scene's own scale, up to `max_detections` in each.

    Each tile answers for the objects whose centres lie in its core, where it sees them with the most context.
    """
    side = detector.tile_side

    def predict(tile: Tile) -> tuple[Tile, Boxes]:
        """Detect the objects in one tile's core, in the scene's pixels."""
        pixels = tile.cut(scene)
        size = size_of(pixels)
        # Padded where the scene is narrow, so that the detector does not enlarge it.
        padded = size if max(size) == side else (side, side)
        (found,) = detector.predict([letterboxed(pixels, size, padded)], max_detections)
        found = unletterboxed(found, pixels, size, padded).shifted(*tile.window[:2])
        centres = _centres(found)
        core = np.array(tile.core)
        return tile, found[((centres >= core[:2] - _SEAM) & (centres < core[2:] + _SEAM)).all(1)]

    every_tile = tiles(size_of(scene), side)
    by_tile = dict(in_lanes(predict, every_tile, lanes))
    found = Boxes.joined([by_tile[tile] for tile in sorted(every_tile, key=lambda tile: tile.window)])
    return _without_repeats(found[np.argsort(-found.scores, kind="stable")], every_tile)


def _without_repeats(found: Boxes, every_tile: Sequence[Tile]) -> Boxes:
    """Drop the worse of two detections, given best first, that the tiles on each side of a seam gave for one object."""
    centres = _centres(found)
    is_repeat = np.zeros(len(found), bool)
    for axis in (0, 1):
        # One seam at a time, since NMS compares every pair.
        for seam in {tile.core[axis] for tile in every_tile} - {0}:
            near = np.flatnonzero((np.abs(centres[:, axis] - seam) <= _SEAM) & ~is_repeat)
            is_repeat[np.delete(near, unsuppressed(found.xyxy[near], found.labels[near]))] = True
    return found[~is_repeat]


def _centres(boxes: Boxes) -> Array:
    return boxes.xyxy[:, :2] + boxes.sides / 2
