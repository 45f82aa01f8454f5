"""Our detectors and attacks under MAITE's object detection protocols, which need no import of MAITE."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.commands.in_memory import as_pixels
from advyolo.commands.perturb import perturb
from advyolo.core.boxes import Array
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.runtime import own_torch_state, pick_device
from advyolo.detectors.handles import ModelLike, open_models


class Target(NamedTuple):
    """One image's detections, as MAITE's `ObjectDetectionTarget`."""

    boxes: Array
    labels: Array
    scores: Array


class Model:
    """A detector as a MAITE `Model`. Images are [3, H, W]: integers from 0 to 255, or floats from 0 to 1."""

    @own_torch_state()
    def __init__(self, model: ModelLike, device: str | None = None) -> None:
        (handle,) = open_models([model], pick_device(device), ClassMap())
        self._detector = handle.load(pick_device(device))
        self.metadata = {"id": handle.name, "index2label": dict(enumerate(self._detector.names))}

    @own_torch_state()
    def __call__(self, input_batch: Sequence[Any]) -> list[Target]:
        """Detect the objects in each image."""
        found = self._detector.predict([as_pixels(_channels_last(image)) for image in input_batch])
        return [Target(boxes.xyxy, boxes.labels, boxes.scores) for boxes in found]


class Augmentation:
    """An attack as a MAITE `Augmentation`, with the keywords of `advyolo.perturb`."""

    def __init__(self, source: ModelLike | Sequence[ModelLike], attack: str | Attack = "auto", **keywords: Any) -> None:
        self._source = source
        self._keywords = {"attack": attack, **keywords}
        self.metadata = {"id": preset(attack, keywords.get("eps"), keywords.get("steps")).summary}

    def __call__(self, batch: tuple[Sequence[Any], Sequence[Any], Sequence[Any]]) -> tuple[list[Array], Any, Any]:
        """Attack a batch of images, targets and metadata. Only the images change."""
        images, targets, metadata = batch
        boxes = [{"boxes": target.boxes, "labels": target.labels} for target in targets]
        attacked = perturb(self._source, list(map(_channels_last, images)), boxes, **self._keywords)
        return [image.transpose(2, 0, 1) for image in attacked], targets, metadata


def _channels_last(image: Any) -> Array:
    """Turn an image [3, H, W] into an array [H, W, 3]."""
    array = np.asarray(image)
    require(array.ndim == 3 and len(array) == 3, f"an image should have the shape [3, H, W], not {list(array.shape)}")
    return array.transpose(1, 2, 0)
