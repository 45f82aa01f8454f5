"""Augmented training crops, mostly around objects, with the classes balanced."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from advyolo.core.boxes import CROWD, Array, Boxes
from advyolo.core.pixels import GREY

_AROUND_OBJECT = 0.8  # the share of the crops that are placed around an object
_OFF_CENTRE = 0.35  # how far that object may lie from the centre, as a share of the crop's side
_LOG_SCALE = 0.35
_HSV_JITTER = np.array([0.015, 0.5, 0.35])


class Crop(NamedTuple):
    """RGB pixels of uint8, and the objects in them."""

    pixels: Array
    objects: Boxes


class _StoredImage(NamedTuple):
    """Where an image's pixels lie in the temporary file, and its labels."""

    offset: int
    shape: tuple[int, ...]
    boxes: Boxes


class Crops:
    """Draws crops from images, which it decodes once into a temporary file, so that they need not fit in memory.

    Crops that stay `upright` may be mirrored left to right, but are never turned or upside down.
    """

    def __init__(self, images: Iterable[tuple[Array, Boxes]], upright: bool = False) -> None:
        self._upright = upright
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as this object)
        self._file_lock = threading.Lock()  # NumPy seeks in the file to map it
        self._images: list[_StoredImage] = []
        by_class = defaultdict(list)
        for pixels, boxes in images:
            for row, label in enumerate(boxes.objects.labels.tolist()):
                by_class[label].append((len(self._images), row))
            self._images.append(_StoredImage(self._file.tell(), pixels.shape, boxes))
            self._file.write(np.ascontiguousarray(pixels).data)
        self._file.flush()
        self._objects_by_class = [np.array(by_class[label]) for label in sorted(by_class)]
        self.pixels = sum(image.shape[0] * image.shape[1] for image in self._images)

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()

    def draw(self, rng: np.random.Generator, side: int) -> Crop:
        """Cut a random square, scaled, flipped or transposed, and with its colours jittered."""
        scale = np.exp(rng.uniform(-_LOG_SCALE, _LOG_SCALE))
        image, centre = self._place(rng, side / scale)
        across, down = rng.choice([-scale, scale], 2)
        linear = np.diag([across, scale]) if self._upright else np.diag([across, down])[rng.permutation(2)]
        matrix = np.column_stack([linear, side / 2 - linear @ centre])
        boxes = image.boxes.transformed(matrix)
        matrix[:, 2] += linear.sum(1) / 2 - 0.5  # OpenCV counts from pixel centres, boxes from corners
        with self._file_lock:
            whole = np.memmap(self._file, np.uint8, "r", image.offset, image.shape)
        pixels = _jittered(cv2.warpAffine(whole, matrix, (side, side), borderValue=(GREY,) * 3), rng)
        for left, top, right, bottom in boxes[boxes.kinds == CROWD].clipped((side, side)).xyxy.astype(int):
            pixels[top:bottom, left:right] = GREY  # its objects have no labels, and must not be learnt as background
        return Crop(pixels, boxes.objects.cropped((0, 0, side, side)))

    def _place(self, rng: np.random.Generator, span: float) -> tuple[_StoredImage, Array]:
        """Choose an image, and in it the centre of a crop that spans this many of its pixels."""
        if rng.random() < _AROUND_OBJECT and self._objects_by_class:
            members = self._objects_by_class[rng.integers(len(self._objects_by_class))]
            index, row = members[rng.integers(len(members))]
            image = self._images[index]
            object_centre = image.boxes.objects.xyxy[row].reshape(2, 2).mean(0)
            centre = object_centre + rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * span
        else:
            image = self._images[rng.integers(len(self._images))]
            centre = rng.random(2) * image.shape[1::-1]
        # Stay nearly inside the image where it is large enough: padding teaches nothing.
        size = np.array(image.shape[1::-1])
        margin = np.minimum(0.45 * span, size / 2)
        return image, centre.clip(margin, size - margin)


class Batches:
    """Cuts the next step's crops on other threads while this step is learnt.

    A crop depends only on the seed, the step and its place in the batch, so a resumed training sees the same ones.
    """

    def __init__(self, crops: Crops, seed: tuple[int, ...], threads: int) -> None:
        self._crops = crops
        self._seed = seed
        self._pool = ThreadPoolExecutor(threads)
        self._prefetched: dict[tuple[int, int, int], Iterator[Crop]] = {}

    def close(self) -> None:
        """Stop the threads."""
        self._pool.shutdown(cancel_futures=True)

    def of(self, step: int, side: int, count: int) -> list[Crop]:
        """Give this step's crops, and start on the next step's."""
        crops = list(self._prefetched.get((step, side, count)) or self._cut(step, side, count))
        self._prefetched = {(step + 1, side, count): self._cut(step + 1, side, count)}
        return crops

    def _cut(self, step: int, side: int, count: int) -> Iterator[Crop]:
        """Start cutting a step's crops in the background."""
        rngs = (np.random.default_rng([*self._seed, step, 1 + place]) for place in range(count))
        return self._pool.map(partial(self._crops.draw, side=side), rngs)


def _jittered(pixels: Array, rng: np.random.Generator) -> Array:
    """Change hue, saturation and brightness at random. A grey image stays grey."""
    hue, saturation, value = rng.uniform(-1, 1, 3) * _HSV_JITTER
    levels = np.arange(256)
    table = np.stack([(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], 1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
