"""The pixels that are attacked and scored: an image shrunk to a model's input size, or a large scene in tiles."""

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
_CACHED_BYTES = 96 << 20  # of decoded images: the two batches that a GPU has in flight


@dataclass(frozen=True)
class Framing:
    """How images are given to a model, whose input has a long side of `imgsz`.

    Images whose long side is over `tile_above` stay at their own size and are worked on in tiles. `short_side` bounds
    the short side too, for models that size an image by it. With `full_size`, no image is shrunk.
    """

    imgsz: int
    tile_above: int | None = None
    short_side: int | None = None
    full_size: bool = False

    @classmethod
    def choose(
        cls,
        dataset: Dataset,
        imgsz: int,
        tile: bool | None = None,
        short_side: int | None = None,
        full_size: bool = False,
    ) -> "Framing":
        """Frame a dataset. By default, tile large scenes if a quarter of their objects would shrink too small."""
        if short_side and short_side >= imgsz:
            short_side = None
        untiled = cls(imgsz, None, short_side, full_size)
        if tile:
            return replace(untiled, tile_above=untiled.tile_side)
        large = [sample for sample in dataset.samples if untiled.is_large(sample)]
        if tile is False or full_size or not large:
            return untiled
        shrunk_sides = np.concatenate([np.sqrt(untiled.boxes(sample).objects.areas) for sample in large])
        if len(shrunk_sides) and np.percentile(shrunk_sides, 25) >= _SMALL_OBJECT:
            return untiled
        return replace(untiled, tile_above=_LARGE * imgsz)

    @property
    def tile_side(self) -> int:
        """The side of a square that the model sees unscaled."""
        return self.short_side or self.imgsz

    def is_large(self, sample: Sample) -> bool:
        """Tell whether an image is several times the input size."""
        return max(sample.image.size) > _LARGE * self.imgsz

    def is_tiled(self, sample: Sample) -> bool:
        """Tell whether the model is given this image tile by tile."""
        return self.tile_above is not None and max(sample.image.size) > self.tile_above

    def is_attacked_in_tiles(self, sample: Sample) -> bool:
        """Tell whether an attack takes this image tile by tile, as it must if a large one stays at its own size."""
        return self.is_tiled(sample) or (self.full_size and self.is_large(sample))

    def size(self, sample: Sample) -> Size:
        """Give the size of the framed image. It is never enlarged, so that ε bounds the pixels that the user has."""
        size = sample.image.size
        long_side = min(self.imgsz, self.tile_side * max(size) / min(size))
        if self.full_size or self.is_tiled(sample) or max(size) <= long_side:
            return size
        return fitted(size, long_side)

    def pixels(self, sample: Sample) -> Array:
        """Read the framed image, as an array that the caller may change."""
        return self._read(sample, self.size(sample))

    def original_pixels(self, sample: Sample) -> Array:
        """Read the image at its own size, as an array that the caller may change."""
        return self._read(sample, sample.image.size)

    def valid(self, sample: Sample) -> Array | None:
        """Tell which of the framed pixels hold data, and so may change, or give None if all do."""
        return sample.image.valid(self.size(sample))

    def boxes(self, sample: Sample) -> Boxes:
        """Give the labels in the framed image's pixels."""
        return sample.boxes.resized(sample.image.size, self.size(sample))

    def _read(self, sample: Sample, size: Size) -> Array:
        """Read an image at a size, through the cache unless it is a whole scene, which is too large to copy."""
        if self.is_attacked_in_tiles(sample):
            return sample.image.read()
        return _resized(sample.image, sample.image.current_stamp(), size).copy()


@cached(LRUCache(_CACHED_BYTES, lambda pixels: pixels.nbytes), condition=threading.Condition())
def _resized(image: ImageFile, stamp: object, size: Size) -> Array:
    """Decode an image at a size, once for all the attacks and conditions. The file's stamp only keys the cache."""
    return resize(image.read(), size)
