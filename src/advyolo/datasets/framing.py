"""The pixels that are attacked and scored: an image shrunk to the models' input size, or a large scene in tiles."""

import threading
from dataclasses import dataclass, replace

import numpy as np
from cachetools import LRUCache, cached

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.pixels import fitted, resize
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.images.image_file import ImageFile

_LARGE = 3  # times the input size
_SMALL_OBJECT = 16  # pixels, after shrinking
_KEPT_BYTES = 96 << 20  # of decoded images: the two batches that a GPU has in flight


@dataclass(frozen=True)
class Framing:
    """Images whose long side is over `tile_above` stay at their own size and are worked on in tiles.

    `short_side` bounds the short side too, for models that size an image by it.
    """

    imgsz: int
    tile_above: int | None = None
    short_side: int | None = None

    @classmethod
    def choose(cls, dataset: Dataset, imgsz: int, tile: bool | None = None, short_side: int | None = None) -> "Framing":
        """By default, tile large scenes if shrinking them would leave a quarter of their objects too small."""
        whole = cls(imgsz, None, short_side if short_side and short_side < imgsz else None)
        if tile is not None:
            return replace(whole, tile_above=whole.tile_side if tile else None)
        large = [sample for sample in dataset.samples if max(sample.image.size) > _LARGE * imgsz]
        if not large:
            return whole
        sides = np.concatenate([np.sqrt(whole.boxes(sample).objects.areas) for sample in large])
        small = not len(sides) or np.percentile(sides, 25) < _SMALL_OBJECT
        return replace(whole, tile_above=_LARGE * imgsz if small else None)

    @property
    def tile_side(self) -> int:
        return self.short_side or self.imgsz

    def is_tiled(self, sample: Sample) -> bool:
        return self.tile_above is not None and max(sample.image.size) > self.tile_above

    def size(self, sample: Sample) -> Size:
        """Never enlarged, so that ε bounds the pixels that the user has."""
        size = sample.image.size
        long_side = min(self.imgsz, self.tile_side * max(size) / min(size))
        return size if self.is_tiled(sample) or max(size) <= long_side else fitted(size, long_side)

    def pixels(self, sample: Sample) -> Array:
        if self.is_tiled(sample):  # too large to keep or to copy
            return sample.image.read()
        return _shrunk(sample.image, sample.image.current_stamp(), self.size(sample)).copy()

    def valid(self, sample: Sample) -> Array | None:
        """Which of those pixels hold data, and so may change; None if all do."""
        return sample.image.valid(self.size(sample))

    def boxes(self, sample: Sample) -> Boxes:
        return sample.boxes.resized(sample.image.size, self.size(sample))


@cached(LRUCache(_KEPT_BYTES, lambda pixels: pixels.nbytes), condition=threading.Condition())
def _shrunk(image: ImageFile, _stamp: object, size: Size) -> Array:
    """Every attack and condition starts from these pixels."""
    return resize(image.read(), size)
