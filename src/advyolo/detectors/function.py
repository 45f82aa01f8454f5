"""Any Python callable as a target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require
from advyolo.core.plugins import call_users_code
from advyolo.detectors.base import Detector, class_names

UNNAMED = "function"
_NOMINAL_IMGSZ = 640  # for what needs an input size all the same, such as `--tile`


class Function(Detector):
    """A target that is a function from an RGB image [H, W, 3] of uint8 to `(boxes, scores, labels)`.

    Boxes are [N, 4] corners in the image's pixels, and labels index `names`. The function is given each image at its
    own size. With an `imgsz`, larger images are first shrunk to that long side.
    """

    def __init__(
        self, detect: Callable[[Array], Any], names: Sequence[str], name: str = UNNAMED, imgsz: int | None = None
    ) -> None:
        require(callable(detect), f"Function takes a function of an image, not a {type(detect).__name__}")
        super().__init__(names=class_names(names), imgsz=imgsz or _NOMINAL_IMGSZ, takes_full_size=imgsz is None)
        self.detect = detect
        self.name = name

    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        """Call the function on each image, and return its best detections."""
        return [self._predict(pixels)[:max_detections] for pixels in images]

    def _predict(self, pixels: Array) -> Boxes:
        """Call the function on one image, check what it returns, and sort that by score."""
        result = call_users_code(self.detect, pixels, self.name)
        try:
            xyxy, scores, labels = (part.detach().cpu() if hasattr(part, "detach") else part for part in result)
            found = Boxes.of(xyxy, labels, scores)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name}: should return boxes [N, 4], scores [N] and labels [N] ({error})") from error
        are_labels = np.isin(np.asarray(labels), range(len(self.names))).all()
        require(are_labels, f"{self.name}: returned a label outside its names; it should return boxes, scores, labels")
        require(np.isfinite(found.xyxy).all() and np.isfinite(found.scores).all(), f"{self.name}: returned NaN")
        return found[np.argsort(-found.scores, kind="stable")]
