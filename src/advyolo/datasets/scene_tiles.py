"""Tiles of large scenes as images of their own, so that scenes can be sampled a tile at a time.

The tiles are those in which a whole scene is scored. They overlap, but their cores cover the scene once, and an object
belongs to the tile whose core holds its centre.
"""

import threading
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from advyolo.core.boxes import CROWD, Array, Boxes, Size, intersections, overlaps
from advyolo.core.pixels import Tile, tiles
from advyolo.datasets.dataset import Sample
from advyolo.datasets.images.image_file import ImageFile

_MATCH_IOU = 0.5
_CACHED_BYTES = 128 << 20  # of decoded scenes; one that is larger still is cached alone


@dataclass(frozen=True, slots=True, kw_only=True)
class TileImage(ImageFile):
    """One `tile` of a `scene`, which reads as an image of the tile's size."""

    scene: Sample = field(compare=False, repr=False)
    tile: Tile

    @property
    def share_of_scene(self) -> float:
        """The share of its scene's area that this tile answers for."""
        left, top, right, bottom = self.tile.core
        width, height = self.scene.image.size
        return (right - left) * (bottom - top) / (width * height)

    def read(self) -> Array:
        """Cut the tile's pixels out of the decoded scene."""
        pixels, _ = _decoded(self.scene.image, self.current_stamp())
        return self.tile.cut(pixels).copy()

    def valid(self, size: Size) -> Array | None:
        """Tell which pixels hold data, or give None if all do. A tile is never resized."""
        if not self.is_raster:
            return None
        return _valid_in_tile(self, self.current_stamp())

    def scaling(self) -> dict[str, Any] | None:
        """Give nothing: a raster's values are scaled for the whole scene."""
        return None

    def own_detections(self, found: Boxes, own_labels: Boxes) -> Boxes:
        """Keep the detections that this tile answers for, so that each counts in one tile only.

        A detection goes with the object that it matches, even if its own centre falls just across the seam. Any other
        goes to the tile whose core holds its centre.
        """
        left, top, _, _ = self.tile.window
        in_scene = found.shifted(left, top)
        labels = self.scene.boxes.objects
        neighbours = labels[_touch_window(labels, self.tile) & ~_centred_in_core(labels, self.tile, self.scene)]
        own_iou = _best_iou(found, own_labels.objects)
        neighbour_iou = _best_iou(in_scene, neighbours)
        matches_an_object = np.maximum(own_iou, neighbour_iou) >= _MATCH_IOU
        centred_here = _centred_in_core(in_scene, self.tile, self.scene)
        return found[np.where(matches_an_object, own_iou >= neighbour_iou, centred_here)]


def tiles_of(scene: Sample, side: int) -> list[Sample]:
    """Cut a scene into samples of `side` pixels, each with its own objects and the ignored regions that touch it."""
    of_file = {each.name: getattr(scene.image, each.name) for each in fields(ImageFile) if each.name != "size"}
    labels = scene.boxes
    samples = []
    for tile in tiles(scene.image.size, side):
        left, top, right, bottom = tile.window
        image = TileImage(**of_file, size=(right - left, bottom - top), scene=scene, tile=tile)
        belongs = np.where(labels.kinds == CROWD, _touch_window(labels, tile), _centred_in_core(labels, tile, scene))
        samples.append(Sample(f"{scene.id}@{left},{top}", image, labels[belongs].shifted(-left, -top)))
    return samples


def share_of_image(sample: Sample) -> float:
    """Give how much of one of the user's images a sample is: all of it, or a tile's share."""
    return sample.image.share_of_scene if isinstance(sample.image, TileImage) else 1.0


def forget_decoded_scenes() -> None:
    """Free the memory of the scenes that tiles were last cut from."""
    _decoded.cache_clear()


def _centred_in_core(boxes: Boxes, tile: Tile, scene: Sample) -> Array:
    """Tell which boxes have their centre in a tile's core. A centre outside the scene counts as on its edge."""
    centres = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2
    centres = centres.clip(0, np.subtract(scene.image.size, 1))
    return ((centres >= tile.core[:2]) & (centres < tile.core[2:])).all(1)


def _touch_window(boxes: Boxes, tile: Tile) -> Array:
    """Tell which boxes show in a tile."""
    return intersections(boxes, Boxes.of(tile.window, [0]))[:, 0] > 0


def _best_iou(found: Boxes, labels: Boxes) -> Array:
    """Give each detection's largest IoU with a label of its class."""
    oriented = found.corners is not None and labels.corners is not None
    same_class = found.labels[:, None] == labels.labels
    return np.where(same_class, overlaps(found, labels, oriented), 0).max(1, initial=0)


@cached(LRUCache(_CACHED_BYTES, lambda scene: min(scene[0].nbytes, _CACHED_BYTES)), condition=threading.Condition())
def _decoded(scene: ImageFile, _stamp: object) -> tuple[Array, Array | None]:
    """Read a scene's pixels, and which of them hold data. The file's stamp only keys the cache."""
    return scene.read(), scene.valid(scene.size)


@cached(LRUCache(256), condition=threading.Condition())
def _valid_in_tile(image: TileImage, stamp: object) -> Array | None:
    """Cut a tile's part out of its scene's mask, once, since that may mean decoding the scene again."""
    _, valid = _decoded(image.scene.image, stamp)
    if valid is None or image.tile.cut(valid).all():
        return None
    return image.tile.cut(valid).copy()
