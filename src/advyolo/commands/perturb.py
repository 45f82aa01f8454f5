"""`advyolo.perturb`: an attack on images in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from advyolo.attacks import loop
from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.commands.calling import as_list, checked
from advyolo.commands.in_memory import NO_CLASS, as_boxes, as_pixels, with_change
from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.pixels import size_of
from advyolo.core.regions import region_mask
from advyolo.core.runtime import in_lanes, lane_count
from advyolo.detectors.handles import Model, ModelLike, open_models
from advyolo.engine.cells import Cell
from advyolo.engine.compute.workers import Workers
from advyolo.settings.groups import CONFIDENCE


@checked
def perturb(
    model: ModelLike | Sequence[ModelLike],
    images: Any,
    boxes: Any = None,
    *,
    attack: str | Attack = "auto",
    eps: float | None = None,
    steps: int | None = None,
    region: str | None = None,
    names: Sequence[str] = (),
    seed: int = 0,
    device: str | None = None,
) -> Any:
    """Return attacked copies of one RGB image, or of a list or a stack of them, in the same form.

    Arrays are [H, W, 3] and tensors [3, H, W], of integers from 0 to 255 or floats from 0 to 1; `eps` is in grey levels
    of 255. Each image's `boxes` are corners [N, 4] in its pixels, or [N, 5] with a class that indexes `names` (the
    first model's by default). Without them, the model's own detections are attacked.
    """
    workers = Workers({"device": device})
    models = open_models(as_list(model), workers.device, ClassMap())
    require(models, "give at least one model")
    cell = Cell(preset(attack, eps, steps), tuple(models), seed, region)
    names = names or models[0].classes(workers.device)
    sources = cell.linked_sources(names, workers.device, workers.dtype)

    is_list = isinstance(images, list | tuple)
    is_single = not is_list and np.ndim(images) != 4
    if is_single:
        images = [images]
        boxes = [boxes]
    elif boxes is None:
        boxes = [None] * len(images)
    require(hasattr(boxes, "__len__") and len(boxes) == len(images), "give one set of boxes for each image")
    if len(images) == 0:
        return images

    def attack_image(index: int) -> tuple[int, Any]:
        """Attack one image, and return it with its index, since the threads finish in any order."""
        clean = as_pixels(images[index])
        objects = _objects_in(clean, boxes[index], models[0], names, workers.device)
        for source in sources:
            require((source.link.from_data[objects.labels] >= 0).all(), "a model lacks the class of a box")
        mask = region_mask(region, objects, size_of(clean), None)
        (result,) = loop.perturb(cell.attack, sources, [clean], [objects], seed, [mask])
        require(result.gradients_work, f"image {index}: the model's gradients were zero or not finite")
        return index, with_change(images[index], result.pixels.astype(np.int16) - clean)

    lanes = min(len(images), lane_count(workers.device))
    by_index = dict(in_lanes(attack_image, range(len(images)), lanes))
    attacked = [by_index[index] for index in range(len(images))]
    if is_single:
        return attacked[0]
    if is_list:
        return attacked
    return torch.stack(attacked) if torch.is_tensor(images) else np.stack(attacked)


def _objects_in(pixels: Array, given: Any, model: Model, names: Sequence[str], device: torch.device) -> Boxes:
    """Decide which objects to attack in an image: the `given` boxes, or else the model's confident detections.

    A box that is given without a class takes the one that the model sees there.
    """
    objects = None if given is None else as_boxes(given, len(names))
    if objects is not None and NO_CLASS not in objects.labels:
        return objects
    (found,) = model.load(device).predict([pixels])
    found = found.relabelled(model.link(names, device).to_data)
    if objects is None:
        return found[found.scores >= CONFIDENCE]
    if len(found) == 0:
        return Boxes.of(objects.xyxy, np.zeros(len(objects)))
    best_detection = (overlaps(objects, found) * found.scores).argmax(1)
    return Boxes.of(objects.xyxy, found.labels[best_detection])
