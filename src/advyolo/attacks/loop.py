"""The one loop that runs every attack. It alone enforces ε, whatever an attack's parts return or overwrite."""

import functools
import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.budget import Budget, is_grey
from advyolo.attacks.gradients import LinkedSource, SourceOnBatch
from advyolo.attacks.parts import Attack, Batch
from advyolo.attacks.rounds import WorstImages
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import InputError, first_line, require
from advyolo.core.pixels import canvas, letterboxed, margins, size_of
from advyolo.core.runtime import stop_if_abandoned
from advyolo.detectors.base import as_batch

_PASSES_PER_ROUND = 10
_EACH_IMAGE = (1, 2, 3)  # the dimensions of one image in a batch


@dataclass(frozen=True)
class Perturbed:
    """An attacked image.

    `gradients_work` is false if all its gradients were zero, if one was not finite, or if a part of the attack gave
    values that are not numbers.
    """

    pixels: Array
    gradients_work: bool


def perturb(
    attack: Attack,
    sources: Sequence[LinkedSource],
    images: Sequence[Array],
    objects: Sequence[Boxes],
    seed: int = 0,
    masks: Sequence[Array | None] | None = None,
    zoom: bool = True,
    grey: bool | None = None,
) -> list[Perturbed]:
    """Attack 8-bit images that share a `batch_shape`. Pixels change only where `masks` allow.

    With `zoom`, each source sees the images at its own input size. Grey images stay grey. For tiles, `grey` says
    whether their scene is; by default each image is looked at.
    """
    require(sources or attack.is_control, f"{attack.name} needs a source")
    sources = [linked.with_enough_draws(images[0]) for linked in sources]
    (padded,) = {batch_shape(sources, size_of(pixels), zoom) for pixels in images}
    clean = _padded_batch(attack, sources, images, objects, padded, seed)
    clean = replace(clean, grey=[is_grey(pixels) if grey is None else grey for pixels in images])

    places = [_place(size_of(pixels), padded) for pixels in images]
    may_change = np.zeros((len(images), 1, padded[1], padded[0]), bool)
    for row, place in enumerate(places):
        mask = masks[row] if masks else None
        may_change[row, 0][place] = True if mask is None else mask
    room = torch.from_numpy(may_change * np.float32(attack.eps)).to(clean.images.device)

    if attack.alternatives and attack.steps >= 2 * _PASSES_PER_ROUND:
        attacked, healthy = _run_rounds(attack, sources, clean, room, zoom)
    else:
        attacked, healthy = run_steps(attack, sources, clean, room, zoom, rounded=True)
    pixels = attacked.byte().permute(0, 2, 3, 1).cpu().numpy()
    return [Perturbed(pixels[row][places[row]], works) for row, works in enumerate(healthy.tolist())]


def run_steps(
    attack: Attack,
    sources: Sequence[LinkedSource],
    clean: Batch,
    room: Tensor | float,
    zoom: bool = False,
    start: Tensor | None = None,
    rounded: bool = False,
) -> tuple[Tensor, Tensor]:
    """Take the attack's steps, from the images `start` or else from its own starting point.

    Return the attacked images, with each value within `room` of the clean one, and whether each image's gradients
    worked. If `rounded`, the images are in whole grey levels. Nothing is read back from the device.
    """
    budget = Budget(clean, room)
    if start is None:
        start = _starting_point(attack, clean)
    healthy = _has_no_nan(start)
    images = budget.project(start)

    if attack.objective is not None and attack.step is not None:
        groups = _source_groups(attack, sources, clean, zoom)
        steepest = torch.zeros(len(images), device=images.device)
        for step, group in itertools.product(range(attack.steps), groups):
            stop_if_abandoned()
            batch = replace(clean, images=images, step=step, steps=attack.steps)
            gradients = (source.gradient(attack.objective, batch, attack.views, weight) for source, weight in group)
            gradient = budget.tied(functools.reduce(Tensor.add, gradients))
            steepest += gradient.abs().amax(_EACH_IMAGE)
            gradient = gradient.nan_to_num(0, 0, 0)
            for apply in attack.filters:
                gradient = _checked(apply(gradient, batch), clean.images, "a filter")
            change = _checked(attack.step(gradient, batch), clean.images, "the step rule")
            proposed = _checked(images, clean.images, "a part that overwrote the images") + change
            healthy &= _has_no_nan(gradient) & _has_no_nan(proposed)
            images = budget.project(proposed)
        healthy &= steepest.isfinite() & (steepest > 0)
    return budget.rounded(images) if rounded else images, healthy


def batch_shape(sources: Sequence[LinkedSource], size: Size, zoom: bool = True) -> Size:
    """Return the size to which an image is padded for an attack. Images with the same result can share a batch.

    An image is padded only where that changes nothing: where every source would see it unscaled, and pad it so itself.
    """
    is_scaled = zoom and any(linked.source.imgsz != max(size) for linked in sources)
    if not sources or is_scaled:
        return size
    shapes = {canvas(size, linked.source.stride) for linked in sources}
    keeps_long_side = max(size) % sources[0].source.stride == 0
    return shapes.pop() if len(shapes) == 1 and keeps_long_side else size


def _run_rounds(
    attack: Attack, sources: list[LinkedSource], clean: Batch, room: Tensor, zoom: bool
) -> tuple[Tensor, Tensor]:
    """Spend the steps in rounds, each with the next objective, from the worst images so far that are not yet lost.

    Judging counts against the steps: one pass for the first round, and two for each later one.
    """
    rounds = np.array_split(range(attack.steps), attack.steps // _PASSES_PER_ROUND)
    first_passes, *later_passes = map(len, rounds)
    attacked, healthy = run_steps(replace(attack, steps=first_passes - 1), sources, clean, room, zoom, rounded=True)
    worst = WorstImages(sources, clean.showing(attacked), zoom)
    for passes, (objective, step) in zip(later_passes, itertools.cycle(attack.alternatives)):
        rows = worst.rows_not_lost()
        if not rows:
            break
        batch = clean.only(rows)
        this_round = replace(attack, objective=objective, step=step, steps=passes - 2)
        attacked, _ = run_steps(this_round, sources, batch, room[rows], zoom, worst.images[rows], rounded=True)
        worst.offer(rows, batch.showing(attacked))
    return worst.images, healthy


def _source_groups(
    attack: Attack, sources: Sequence[LinkedSource], clean: Batch, zoom: bool
) -> list[list[tuple[SourceOnBatch, float]]]:
    """Return the sources with their weights, in groups that each take a step. In a cascade, each is alone."""
    weights = attack.weights or (1.0,) * len(sources)
    require(len(weights) == len(sources), f"{attack.name} has {len(weights)} weights for {len(sources)} sources")
    weighted = [(SourceOnBatch(linked, clean, zoom), weight) for linked, weight in zip(sources, weights, strict=True)]
    if attack.sources == "cascade":
        return [[pair] for pair in weighted]
    return [weighted]


def _starting_point(attack: Attack, clean: Batch) -> Tensor:
    """Return the images before the first step. The start is shown a copy, which it may overwrite."""
    if attack.start is None:
        return clean.images
    change = attack.start(clean.showing(clean.images.clone()))
    return clean.images + _checked(change, clean.images, "the start")


def _checked(result: object, like: Tensor, part: str) -> Tensor:
    """Return what a part of an attack gave, broadcast to the shape and type of the images, or else refuse it."""
    try:
        return torch.as_tensor(result, dtype=like.dtype, device=like.device).detach().expand_as(like)
    except (TypeError, ValueError, RuntimeError) as error:
        wanted = f"a tensor of the images' shape, {list(like.shape)}"
        raise InputError(f"{part} should give {wanted} ({first_line(error)})") from error


def _has_no_nan(images: Tensor) -> Tensor:
    return ~images.amax(_EACH_IMAGE).isnan()


def _padded_batch(
    attack: Attack,
    sources: Sequence[LinkedSource],
    images: Sequence[Array],
    objects: Sequence[Boxes],
    padded: Size,
    seed: int,
) -> Batch:
    """Centre the images and their objects on canvases of one size. An image without objects gets random ones."""
    rngs = [np.random.default_rng([seed, zlib.crc32(np.ascontiguousarray(pixels).data)]) for pixels in images]
    placed = []
    for pixels, boxes, rng in zip(images, objects, rngs, strict=True):
        truth = boxes.objects
        if sources and not len(truth):
            truth = _pseudo_objects(attack.pseudo_objects, size_of(pixels), sources[0].link.from_data, rng)
        left, _, top, _ = margins(size_of(pixels), padded)
        placed.append(truth.shifted(left, top))
    device = sources[0].source.device if sources else torch.device("cpu")
    return Batch(
        images=as_batch([letterboxed(pixels, size_of(pixels), padded) for pixels in images], device),
        objects=placed,
        rngs=rngs,
        shared=np.random.default_rng(seed),
        memory={},
        eps=attack.eps,
        steps=attack.steps,
        pretrained=any(linked.pretrained for linked in sources),
    )


def _place(size: Size, padded: Size) -> tuple[slice, slice]:
    """Return the rows and columns that an image takes up in the middle of its canvas."""
    left, _, top, _ = margins(size, padded)
    return slice(top, top + size[1]), slice(left, left + size[0])


def _pseudo_objects(count: int, size: Size, source_labels: Array, rng: np.random.Generator) -> Boxes:
    """Draw random boxes, with sides from 5% to 25% of the image's long side, of classes that the source has."""
    sides = np.minimum(rng.uniform(0.05, 0.25, (count, 2)) * max(size), size)
    corners = rng.random((count, 2)) * (size - sides)
    labels = rng.choice(np.flatnonzero(source_labels >= 0), count)
    return Boxes.of(np.concatenate([corners, corners + sides], 1), labels)
