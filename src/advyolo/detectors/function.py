"""Any Python callable as a target."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require
from advyolo.detectors.base import Detector

_one_at_a_time = threading.Lock()  # users' code need not be thread-safe


class Function(Detector):
    """A target that is a function from an RGB image [H, W, 3] of uint8 to `(boxes, scores, labels)`.

    Boxes are [N, 4] corners in the image's pixels, and labels index `names`. Larger images are shrunk to `imgsz`.
    """

    def __init__(
        self, detect: Callable[[Array], Any], names: Sequence[str], name: str = "function", imgsz: int = 640
    ) -> None:
        super().__init__(names=tuple(names), imgsz=imgsz)
        self.detect = detect
        self.name = name

    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        return [self._predict(pixels)[:most] for pixels in images]

    def _predict(self, pixels: Array) -> Boxes:
        with _one_at_a_time:
            result = self.detect(pixels.copy())
        try:
            xyxy, scores, labels = (part.detach().cpu() if hasattr(part, "detach") else part for part in result)
            found = Boxes.of(xyxy, labels, scores)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name}: should return boxes [N, 4], scores [N] and labels [N] ({error})") from error
        require(np.isin(found.labels, range(len(self.names))).all(), f"{self.name}: returned a label outside its names")
        require(np.isfinite(found.xyxy).all() and np.isfinite(found.scores).all(), f"{self.name}: returned NaN")
        return found[np.argsort(-found.scores, kind="stable")]
