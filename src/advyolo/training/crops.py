"""Augmented training crops, mostly around objects, with the classes balanced."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

from advyolo.core.boxes import CROWD, Array, Boxes
from advyolo.core.pixels import GREY

_AROUND_OBJECT = 0.8
_LOG_SCALE = 0.35
_HSV_JITTER = np.array([0.015, 0.5, 0.35])


class Crops:
    """Decodes each image once, into a nameless temporary file, so that a dataset need not fit in memory."""

    def __init__(self, images: Iterable[tuple[Array, Boxes]]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as this object)
        self._images: list[tuple[int, tuple[int, ...], Boxes]] = []
        self._mapping = threading.Lock()  # NumPy seeks in the file
        by_class = defaultdict(list)
        for pixels, boxes in images:
            for row, label in enumerate(boxes.objects.labels.tolist()):
                by_class[label].append((len(self._images), row))
            self._images.append((self._file.tell(), pixels.shape, boxes))
            self._file.write(np.ascontiguousarray(pixels).data)
        self._file.flush()
        self._classes = [np.array(by_class[label]) for label in sorted(by_class)]
        self.pixels = sum(shape[0] * shape[1] for _, shape, _ in self._images)

    def close(self) -> None:
        self._file.close()

    def draw(self, rng: np.random.Generator, side: int) -> tuple[Array, Boxes]:
        scale = np.exp(rng.uniform(-_LOG_SCALE, _LOG_SCALE))
        if rng.random() < _AROUND_OBJECT:
            members = self._classes[rng.integers(len(self._classes))]
            image, row = members[rng.integers(len(members))]
            offset, shape, boxes = self._images[image]
            centre = boxes.objects.xyxy[row].reshape(2, 2).mean(0) + rng.uniform(-0.35, 0.35, 2) * side / scale
        else:
            offset, shape, boxes = self._images[rng.integers(len(self._images))]
            centre = rng.random(2) * shape[1::-1]
        # Stay inside the image where it is large enough: padding teaches nothing.
        extent = np.array(shape[1::-1])
        margin = np.minimum(0.45 * side / scale, extent / 2)
        centre = centre.clip(margin, extent - margin)
        linear = np.diag(rng.choice([-scale, scale], 2))[rng.permutation(2)]
        matrix = np.column_stack([linear, side / 2 - linear @ centre])
        boxes = boxes.transformed(matrix)
        matrix[:, 2] += linear.sum(1) / 2 - 0.5  # OpenCV counts from pixel centres, boxes from corners
        with self._mapping:
            pixels = np.memmap(self._file, np.uint8, "r", offset, shape)
        crop = _jittered(cv2.warpAffine(pixels, matrix, (side, side), borderValue=(GREY,) * 3), rng)
        for left, top, right, bottom in boxes[boxes.kinds == CROWD].clipped((side, side)).xyxy.astype(int):
            crop[top:bottom, left:right] = GREY  # its objects have no labels, and must not be learnt as background
        return crop, boxes.objects.cropped((0, 0, side, side))


class Batches:
    """Cuts the next step's crops on other threads while this step is learnt. Each crop depends only on its place."""

    def __init__(self, crops: Crops, seed: tuple[int, ...], threads: int) -> None:
        self._crops = crops
        self._seed = seed
        self._pool = ThreadPoolExecutor(threads)
        self._ahead: dict[tuple[int, int, int], Iterator[tuple[Array, Boxes]]] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def of(self, step: int, side: int, count: int) -> tuple[Sequence[Array], Sequence[Boxes]]:
        pixels, objects = zip(*(self._ahead.get((step, side, count)) or self._cut(step, side, count)), strict=True)
        self._ahead = {(step + 1, side, count): self._cut(step + 1, side, count)}
        return pixels, objects

    def _cut(self, step: int, side: int, count: int) -> Iterator[tuple[Array, Boxes]]:
        rngs = (np.random.default_rng([*self._seed, step, 1 + place]) for place in range(count))
        return self._pool.map(partial(self._crops.draw, side=side), rngs)


def _jittered(pixels: Array, rng: np.random.Generator) -> Array:
    hue, saturation, value = rng.uniform(-1, 1, 3) * _HSV_JITTER
    levels = np.arange(256)
    table = np.stack([(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], 1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
