"""Pictures for reports: a few images, clean and attacked, with their detections."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from PIL import Image

from advyolo.core.boxes import Array, Boxes, Window
from advyolo.core.pixels import size_of, tiles
from advyolo.datasets.dataset import Sample
from advyolo.detectors.handles import Model
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult, are_oriented
from advyolo.engine.variants import CLEAN
from advyolo.metrics.outcomes import OBJECT_OUTCOMES, object_outcomes, outcomes
from advyolo.results.measures import CellRecord

_SIDE = 640
_MOST_IMAGES = 12
_MOST_EACH = 6
_MOST_BOXES = 400
_SURFACE = 50


def worst_images(experiment: Experiment, worst: Mapping[Model, tuple[ImageVariant, CellRecord]]) -> dict[str, Any]:
    """For each target, the images on which it loses the most objects in its worst version of them, worst first."""
    count = min(max(1, _MOST_IMAGES // len(worst)), _MOST_EACH)
    targets = {}
    for target, (version, record) in list(worst.items())[:_MOST_IMAGES]:
        before, after = (scores[target.name].found for scores in experiment.scores([CLEAN, version], [target]))
        every = experiment.truth(target).samples
        samples = [every[index] for index in np.argsort(np.subtract(after, before), kind="stable")[:count]]
        shown = "gallery", target.identity, experiment.key_of(version), experiment.confidence
        items = [experiment.kept(partial(_item, experiment, target, version, s), shown, s.id) for s in samples]
        targets[target.name] = {"attack": record.name, "eps": record.eps, "items": items}
    return {"targets": targets}


def _item(experiment: Experiment, target: Model, cell: ImageVariant, sample: Sample) -> dict[str, Any]:
    """Lossless, so that a reader can zoom to the very pixels that were scored."""
    view = _View(experiment, sample, target)
    panels = []
    before = view.pixels(CLEAN)
    after = view.pixels(cell)
    for caption, pixels, version in (("clean", before, CLEAN), ("attacked", after, cell)):
        found = view.found(version)
        judged = found, sample.boxes, experiment.confidence, are_oriented(found, sample.boxes)
        result = object_outcomes(*judged)
        counts = outcomes(*judged)
        groups = {name: result.detections[result.outcomes == name] for name in dict.fromkeys(result.outcomes)}
        boxes = [
            box | {"fate": name}
            for name, each in (groups | {"missed": result.missed}).items()
            for box in view.boxes(each)
        ]
        tally = ", ".join(f"{counts[name]} {name}" for name in OBJECT_OUTCOMES)
        panels.append({"caption": f"{caption}: {tally}", "image": _encoded(pixels, "WEBP"), "boxes": boxes})
    change = after.astype(np.int16) - before
    most = int(np.abs(change).max())
    magnified = _encoded((128 + 127 / max(most, 1) * change).astype(np.uint8), "WEBP")
    panels.append({"caption": f"the change, magnified: at most {most} of 255", "image": magnified, "boxes": []})
    return {"id": sample.id, "size": size_of(before), "is_part": view.is_part, "type": "webp", "panels": panels}


def under_each(experiment: Experiment, results: Sequence[CellResult], target: Model) -> list[dict[str, Any]]:
    """One image with a target's detections: clean, and then under each attack."""
    view = _View(experiment, _busy_sample(experiment, target), target)
    panels = []
    for cell in list[ImageVariant]([CLEAN, *(result.cell for result in results)]):
        pixels = view.pixels(cell)
        found = view.found(cell)
        detections = {target.name: view.boxes(found[found.scores >= experiment.confidence])}
        panels.append(
            {"label": cell.label, "size": size_of(pixels), "image": _encoded(pixels, "JPEG"), "detections": detections}
        )
    return panels


def surfaces(experiment: Experiment, results: Sequence[CellResult], target: Model) -> dict[str, list[list[float]]]:
    """One image's perturbations in grey levels, averaged over channels and reduced to 50×50."""
    view = _View(experiment, _busy_sample(experiment, target), target)
    clean = view.pixels(CLEAN).astype(np.float64)
    changes = {result.cell.label: (view.pixels(result.cell) - clean).mean(2) for result in results}
    return {
        label: cv2.resize(change, (_SURFACE, _SURFACE), interpolation=cv2.INTER_AREA).round(2).tolist()
        for label, change in changes.items()
    }


def _busy_sample(experiment: Experiment, target: Model) -> Sample:
    found = np.minimum(experiment.clean([target])[target.name].found, 12)
    return experiment.dataset.samples[int(found.argmax())]


class _View:
    """The part of an image that is shown: all of it, or its busiest 640 px."""

    def __init__(self, experiment: Experiment, sample: Sample, target: Model) -> None:
        self._experiment = experiment
        self._sample = sample
        self._target = target
        self._size = experiment.framing.size(sample)
        objects = experiment.framing.boxes(sample)
        windows = [tile.window for tile in tiles(self._size, _SIDE)]
        self._window: Window = max(windows, key=lambda window: len(objects.cropped(window)))
        self.is_part = len(windows) > 1

    def pixels(self, version: ImageVariant) -> Array:
        left, top, right, bottom = self._window
        return self._experiment.pixels(version, self._sample)[top:bottom, left:right].copy()

    def found(self, version: ImageVariant) -> Boxes:
        return next(self._experiment.found(self._target, version, [self._sample]))

    def boxes(self, boxes: Boxes) -> list[dict[str, Any]]:
        shown = boxes.resized(self._sample.image.size, self._size).cropped(self._window)[:_MOST_BOXES]
        names = self._experiment.dataset.names
        return [
            {"points": points.round().astype(int).tolist(), "name": names[label][:80], "score": round(score, 2)}
            for points, label, score in zip(shown.polygons, shown.labels, shown.scores.tolist(), strict=True)
        ]


def _encoded(pixels: Array, kind: str) -> str:
    options: dict[str, Any] = {"lossless": True, "method": 1, "quality": 20} if kind == "WEBP" else {"quality": 80}
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
    return base64.b64encode(content.getbuffer()).decode()
