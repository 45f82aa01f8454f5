"""`advyolo.perturb`: an attack on images in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from advyolo.attacks import loop
from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.commands.calling import as_list, checked
from advyolo.core.boxes import Array, Boxes, overlaps
from advyolo.core.classes import ClassMap
from advyolo.core.errors import InputError, require
from advyolo.core.pixels import size_of
from advyolo.core.regions import region_mask
from advyolo.core.runtime import in_lanes, lane_count
from advyolo.detectors.handles import ModelLike, open_models
from advyolo.engine.cells import Cell
from advyolo.engine.compute.workers import Workers
from advyolo.metrics.outcomes import CONFIDENCE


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
    """Attacked copies of one RGB image, or of a list or a stack of them, in the same form.

    Arrays are [H, W, 3] and tensors [3, H, W], of integers from 0 to 255 or floats from 0 to 1; `eps` is in grey levels
    of 255. Each image's `boxes` are corners [N, 4] in its pixels, or [N, 5] with a class that indexes `names` (the
    first model's by default). Without them, the model's own detections are attacked.
    """
    workers = Workers({"device": device})
    listed = isinstance(images, list | tuple)
    require(models := open_models(as_list(model), workers.device, ClassMap()), "give at least one model")
    cell = Cell(preset(attack, eps, steps), tuple(models), seed, region)
    names = names or models[0].classes(workers.device)
    members = cell.members(names, workers.device, workers.dtype)
    link = models[0].link(names, workers.device)
    single = not listed and np.ndim(images) != 4
    originals, given = ([images], [boxes]) if single else (images, [None] * len(images) if boxes is None else boxes)
    require(hasattr(given, "__len__") and len(given) == len(originals), "give one set of boxes for each image")

    def attacked(index: int) -> tuple[int, Any]:
        clean = as_pixels(originals[index])
        objects = None if given[index] is None else _objects(given[index], len(names))
        if objects is None or (objects.labels < 0).any():
            found = models[0].load(workers.device).predict([clean])[0].relabelled(link.to_data)
            objects = found[found.scores >= CONFIDENCE] if objects is None else _named(objects, found)
        for member in members:
            require((member.link.from_data[objects.labels] >= 0).all(), "a model lacks the class of a box")
        mask = region_mask(region, objects, size_of(clean), None)
        (result,) = loop.perturb(cell.attack, members, [clean], [objects], seed, [mask])
        require(result.gradients_work, f"image {index}: the model's gradients were zero or not finite")
        return index, _changed(originals[index], result.pixels.astype(np.int16) - clean)

    done = dict(in_lanes(attacked, range(len(originals)), max(1, min(len(originals), lane_count(workers.device)))))
    results = [done[index] for index in range(len(originals))]
    if not results:
        return images
    return results[0] if single else results if listed else (torch if torch.is_tensor(images) else np).stack(results)


def as_pixels(image: Any) -> Array:
    array = _array(image.movedim(0, -1) if torch.is_tensor(image) and image.ndim else image)
    fits = (
        array.ndim == 3 and array.shape[2] == 3 and array.size and array.dtype.kind in "uif" and array.dtype != np.int8
    )
    require(
        fits, f"an image should be an array [H, W, 3] or a tensor [3, H, W], not {type(image).__name__} {array.shape}"
    )
    white = 1 if array.dtype.kind == "f" else 255
    require(array.min() >= 0 and array.max() <= white, f"a {array.dtype} image should be 0 to {white}")
    return np.ascontiguousarray((array * (255 / white)).round().astype(np.uint8))


def _changed(original: Any, change: Array) -> Any:
    """The change is added to the original, so that rounding a float image to 8 bits does not add to ε."""
    if torch.is_tensor(original):
        return torch.from_numpy(_changed(_array(original.movedim(0, -1)), change)).movedim(-1, 0).to(original)
    white = 1 if (array := np.asarray(original)).dtype.kind == "f" else 255
    return (array + change * (white / 255)).clip(0, white).astype(array.dtype)


def _array(value: Any) -> Array:
    if torch.is_tensor(value):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"not an array: {error}") from error


def _objects(given: Any, classes: int) -> Boxes:
    """Also from a mapping of `boxes` and `labels`, as torchvision has them. A label of -1 is one that was not given."""
    labelled = isinstance(given, Mapping) and {"boxes", "labels"} <= given.keys()
    rows = (
        np.column_stack([_array(given["boxes"]).reshape(-1, 4), _array(given["labels"])]) if labelled else _array(given)
    )
    if not rows.size:
        return Boxes.of()
    fits = rows.ndim == 2 and rows.shape[1] in (4, 5) and rows.dtype.kind in "uif" and np.isfinite(rows).all()
    require(fits and (rows[:, 2:4] > rows[:, :2]).all(), "boxes should be rows of left, top, right, bottom and a class")
    require(rows[:, :4].max() > 1, "boxes should be in pixels, not in fractions of the image")
    require(
        np.isin(rows[:, 4:], range(classes)).all(), f"a box's class should be a whole number from 0 to {classes - 1}"
    )
    return Boxes.of(rows[:, :4], rows[:, 4] if rows.shape[1] == 5 else np.full(len(rows), -1))


def _named(objects: Boxes, found: Boxes) -> Boxes:
    """Each takes the class that the model sees there."""
    labels = found.labels[(overlaps(objects, found) * found.scores).argmax(1)] if len(found) else np.zeros(len(objects))
    return Boxes.of(objects.xyxy, labels)
