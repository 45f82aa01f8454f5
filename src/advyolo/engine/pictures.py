"""A part of one image as a report shows it: its pixels under any variant, and a target's boxes on them."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from advyolo.core.boxes import OBJECT, Array, Boxes, Size, Window
from advyolo.datasets.dataset import Sample
from advyolo.detectors.handles import Model
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.metrics.matching import are_oriented, match, outside_ignored_regions

_MAX_BOXES = 200  # of one kind in one picture
_MAX_NAME = 80
_ENCODERS: dict[str, dict[str, Any]] = {
    "webp": {"lossless": True, "method": 0, "quality": 0},
    "jpeg": {"quality": 85, "subsampling": 0},
}


@dataclass(frozen=True)
class View:
    """One image of an experiment as a target saw it. A window is in the pixels that were scored."""

    experiment: Experiment
    sample: Sample
    target: Model

    @property
    def size(self) -> Size:
        """The size at which the image was scored."""
        return self.experiment.framing.size(self.sample)

    def pixels(self, variant: ImageVariant, window: Window) -> Array:
        """Cut a window out of a variant of the image."""
        left, top, right, bottom = window
        return self.experiment.pixels(variant, self.sample)[top:bottom, left:right].copy()

    def detections(self, variant: ImageVariant) -> Boxes:
        """Look up the target's detections at the operating confidence, best first, in the original's pixels."""
        found = next(self.experiment.found(self.target, variant, [self.sample]))
        found = found[found.scores >= self.experiment.confidence]
        return found[np.argsort(-found.scores, kind="stable")]

    def outcomes(self, variant: ImageVariant) -> dict[str, Boxes]:
        """Give the detections that find an object, the objects that are missed, and the false alarms."""
        detections, labels = outside_ignored_regions(self.detections(variant), self.sample.boxes)
        matches = match(detections, labels, are_oriented(detections, labels))
        # The first size range is that of all objects, and the lowest bit is for IoU 0.5.
        hits = (matches.hits[:, 0] & 1).astype(bool)
        ignored = (matches.ignored[:, 0] & 1).astype(bool)
        objects = labels[labels.kinds == OBJECT]
        return {
            "false-alarm": detections[~hits & ~ignored],
            "missed": objects[np.isinf(matches.finder_scores)],
            "found": detections[hits & ~ignored],
        }

    def scaled(self, boxes: Boxes) -> Boxes:
        """Bring boxes from the original's pixels to those that were scored."""
        return boxes.resized(self.sample.image.size, self.size)

    def outlines(self, boxes: Boxes, window: Window) -> list[dict[str, Any]]:
        """Describe the boxes that show in a window as plain data, in the window's coordinates."""
        shown = self.scaled(boxes).cropped(window)[:_MAX_BOXES]
        outlines = []
        for points, label, score in zip(shown.polygons, shown.labels, shown.scores.tolist(), strict=True):
            name = self.experiment.dataset.names[label][:_MAX_NAME]
            outlines.append({"points": points.round().astype(int).tolist(), "name": name, "score": round(score, 2)})
        return outlines


def encoded(pixels: Array, kind: str) -> str:
    """Give pixels as the base64 of a lossless "webp" file, or of a "jpeg"."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **_ENCODERS[kind])
    return base64.b64encode(content.getbuffer()).decode()
