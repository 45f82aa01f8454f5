"""Detecting in a large scene, tile by tile."""

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import Tile, letterboxed, size_of, tiles, unletterboxed
from advyolo.core.runtime import in_lanes
from advyolo.detectors.base import Detector
from advyolo.detectors.suppression import unsuppressed

_SEAM = 8  # pixels; two tiles may disagree by this much about which side of a seam a centre is on


def predict_tiled(detector: Detector, scene: Array, most: int, lanes: int) -> Boxes:
    """Each tile answers for the objects whose centres lie in its core, where it sees them with the most context."""
    side = detector.tile_side

    def predict(tile: Tile) -> tuple[Tile, Boxes]:
        pixels = tile.cut(scene)
        size = size_of(pixels)
        # Padded where the scene is narrow, so that the detector does not enlarge it.
        padded = size if max(size) == side else (side, side)
        (found,) = detector.predict([letterboxed(pixels, size, padded)], most)
        found = unletterboxed(found, pixels, size, padded).shifted(*tile.window[:2])
        centres = found.xyxy[:, :2] + found.sides / 2
        core = np.array(tile.core)
        return tile, found[((centres >= core[:2] - _SEAM) & (centres < core[2:] + _SEAM)).all(1)]

    parts = sorted(in_lanes(predict, tiles(size_of(scene), side), lanes), key=lambda part: part[0].window)
    found = Boxes.joined([boxes for _, boxes in parts])
    found = found[np.argsort(-found.scores, kind="stable")]
    centres = found.xyxy[:, :2] + found.sides / 2
    repeated = np.zeros(len(found), bool)
    for axis in (0, 1):
        for seam in {tile.core[axis] for tile, _ in parts} - {0}:
            # One seam at a time, since NMS compares every pair.
            near = np.flatnonzero((np.abs(centres[:, axis] - seam) <= _SEAM) & ~repeated)
            repeated[np.delete(near, unsuppressed(found.xyxy[near], found.labels[near]))] = True
    return found[~repeated]
