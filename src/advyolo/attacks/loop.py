"""The one loop that runs every attack."""

import functools
import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from advyolo.attacks.judging import Left, judge
from advyolo.attacks.parts import Attack, Batch, Probe, View
from advyolo.attacks.views import rescaled
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.core.pixels import canvas, letterboxed, margins, size_of
from advyolo.core.runtime import stop_if_abandoned
from advyolo.detectors.base import Merged, Output, Source, as_batch

_ROUND = 10  # passes, of which two judge it


@dataclass(frozen=True)
class LinkedSource:
    """A source, and its classes against the data's. If `pretrained`, it began from weights that a target may share."""

    source: Source
    link: ClassLink
    pretrained: bool = False

    def __call__(self, images: Tensor) -> Output:
        return Merged(self.source(images), self.link) if self.link.merged else self.source(images)


@dataclass(frozen=True)
class Perturbed:
    """`gradients_work` is false if any gradient was not finite, or if all were zero."""

    pixels: Array
    gradients_work: bool


def perturb(
    attack: Attack,
    members: Sequence[LinkedSource],
    images: Sequence[Array],
    objects: Sequence[Boxes],
    seed: int = 0,
    masks: Sequence[Array | None] | None = None,
    zoom: bool = True,
) -> list[Perturbed]:
    """Attack 8-bit images that share a `batch_shape`. Pixels change only where `masks` allow.

    With `zoom`, each source sees the images at its own input size.
    """
    require(members or attack.is_control, f"{attack.name} needs a source")
    sizes = [size_of(pixels) for pixels in images]
    (padded,) = {batch_shape(members, size, zoom) for size in sizes}
    device = members[0].source.device if members else torch.device("cpu")
    clean = as_batch([letterboxed(pixels, size, padded) for pixels, size in zip(images, sizes, strict=True)], device)
    rngs = [np.random.default_rng([seed, zlib.crc32(np.ascontiguousarray(pixels).data)]) for pixels in images]
    room = np.zeros((len(images), 1, padded[1], padded[0]), np.float32)
    places = []
    placed = []
    for index, size in enumerate(sizes):
        left, _, top, _ = margins(size, padded)
        places.append(np.s_[top : top + size[1], left : left + size[0]])
        mask = masks[index] if masks else None
        room[index, 0][places[-1]] = attack.eps if mask is None else mask * np.float32(attack.eps)
        truth = objects[index].objects
        if members and not len(truth):
            truth = _pseudo_objects(attack.pseudo_objects, size, members[0].link.from_data, rngs[index])
        placed.append(truth.shifted(left, top))
    pretrained = any(member.pretrained for member in members)
    batch = Batch(clean, placed, rngs, np.random.default_rng(seed), {}, attack.eps, 0, attack.steps, pretrained)
    run = _worst_of_rounds if attack.alternatives and attack.steps >= 2 * _ROUND else run_steps
    attacked, healthy = run(attack, members, batch, torch.from_numpy(room).to(device), zoom)
    pixels = attacked.round().byte().permute(0, 2, 3, 1).cpu().numpy()
    return [
        Perturbed(pixels[i][place], works)
        for i, (place, works) in enumerate(zip(places, healthy.tolist(), strict=True))
    ]


def run_steps(
    attack: Attack,
    members: Sequence[LinkedSource],
    clean: Batch,
    room: Tensor | float,
    zoom: bool = False,
    start: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The attacked images, each pixel within `room` of the clean one, and whether each image's gradients worked."""
    lowest = (clean.images - room).clamp_(min=0)
    highest = (clean.images + room).clamp_(max=255)
    if start is None:
        start = clean.images + attack.start(clean) if attack.start else clean.images
    x = start.clamp(lowest, highest)
    travelled = torch.full((len(x),), float(attack.is_control), device=x.device)
    weights = attack.weights or (1.0,) * len(members)
    require(len(weights) == len(members), f"{attack.name} has {len(weights)} weights for {len(members)} sources")
    climbers = [(_Climber(attack, m, clean, zoom), weight) for m, weight in zip(members, weights, strict=True)]
    rounds = [[climber] for climber in climbers] if attack.sources == "cascade" else [climbers]
    for step in range(0 if attack.is_control else attack.steps):
        stop_if_abandoned()
        for together in rounds:
            batch = replace(clean, images=x, step=step, steps=attack.steps)
            gradient = functools.reduce(Tensor.add, (climber.gradient(batch, share) for climber, share in together))
            travelled += gradient.abs().amax((1, 2, 3))
            gradient = gradient.nan_to_num(0, 0, 0)
            for apply in attack.filters:
                gradient = apply(gradient, batch)
            assert attack.step is not None
            x = x.add_(attack.step(gradient, batch)).clamp_(lowest, highest)
    return x, travelled.isfinite() & (travelled > 0)


def _worst_of_rounds(
    attack: Attack, members: Sequence[LinkedSource], clean: Batch, room: Tensor, zoom: bool
) -> tuple[Tensor, Tensor]:
    """Each round goes on from the worst images so far, with the next objective, on those that are not yet lost.

    Objects fall to different objectives, so a round's gains are also tried alone, around the objects that it hurt.
    """
    first, *others = map(len, np.array_split(range(attack.steps), attack.steps // _ROUND))
    worst, healthy = run_steps(replace(attack, steps=first - 1), members, clean, room, zoom)
    left = _judged(attack, members, clean.showing(worst.round_()), zoom)
    for passes, (objective, step) in zip(others, itertools.cycle(attack.alternatives)):
        if not (alive := (~left.lost).nonzero()[:, 0].tolist()):
            break
        some = clean.only(alive)
        turn = replace(attack, objective=objective, step=step, steps=passes - 2)
        whole = run_steps(turn, members, some, room[alive], zoom, worst[alive])[0].round_()
        whole_left = _judged(attack, members, some.showing(whole), zoom)
        gains = torch.where(whole_left.around < left.around[alive], whole, worst[alive])
        for images, found in (whole, whole_left), (gains, _judged(attack, members, some.showing(gains), zoom)):
            better = found.total < left.total[alive]
            for kept, new in zip((worst, *left), (images, *found), strict=True):
                kept[torch.tensor(alive, device=better.device)[better]] = new[better]
    return worst, healthy


@torch.no_grad()
def _judged(attack: Attack, members: Sequence[LinkedSource], batch: Batch, zoom: bool) -> Left:
    totals, arounds, lost = zip(*(judge(_Climber(attack, m, batch, zoom).probe(batch)) for m in members), strict=True)
    around = torch.stack([interpolate(each, batch.images.shape[2:]) for each in arounds])
    return Left(torch.stack(totals).sum(0), around.sum(0), torch.stack(lost).all(0))


def batch_shape(members: Sequence[LinkedSource], size: Size, zoom: bool = True) -> Size:
    """Images that every source would pad to the same size can share a batch."""
    if not members or (zoom and any(member.source.imgsz != max(size) for member in members)):
        return size
    shapes = {canvas(size, member.source.stride) for member in members}
    return (
        shapes.pop() if len(shapes) == 1 and canvas((max(size), 1), members[0].source.stride)[0] == max(size) else size
    )


class _Climber:
    """One source's gradients on one batch."""

    def __init__(self, attack: Attack, member: LinkedSource, clean: Batch, zoom: bool) -> None:
        self._attack = attack
        self._member = member
        self._clean = clean
        self._objects = [objects.relabelled(member.link.from_data) for objects in clean.objects]
        self._scale = member.source.imgsz / max(clean.images.shape[2:]) if zoom and not member.source.resizes else 1
        self._counted = np.setdiff1d(member.link.from_data, [-1])
        self._clean_output: Output | None = None

    def gradient(self, batch: Batch, weight: float) -> Tensor:
        attack = self._attack
        assert attack.objective is not None
        gradients = []
        for chain in attack.views:
            with torch.enable_grad():
                x = batch.images.detach().requires_grad_()
                loss = attack.objective(self.probe(batch.showing(x), chain)) * (weight / len(attack.views))
                gradients.append(torch.autograd.grad(loss, x)[0] if loss.requires_grad else torch.zeros_like(x))
        return functools.reduce(Tensor.add, gradients)

    def probe(self, batch: Batch, chain: Sequence[View] = ()) -> Probe:
        view = self._seen(batch)
        for transform in chain:
            view = transform(view)
        return Probe(self._member, view, self._on_clean, self._member.link.names, self._counted)

    def _seen(self, batch: Batch) -> Batch:
        view = batch.showing(self._member.source.preprocess(batch.images), self._objects)
        return view if math.isclose(self._scale, 1) else rescaled(view, self._scale, self._scale)

    def _on_clean(self) -> Output:
        if self._clean_output is None:
            self._clean_output = self._member(self._seen(self._clean).images)
        return self._clean_output


def _pseudo_objects(count: int, size: Size, classes: Array, rng: np.random.Generator) -> Boxes:
    """Random boxes, with sides from 5% to 25% of the image's long side."""
    sides = np.minimum(rng.uniform(0.05, 0.25, (count, 2)) * max(size), size)
    corners = rng.random((count, 2)) * (size - sides)
    return Boxes.of(np.concatenate([corners, corners + sides], 1), rng.choice(np.flatnonzero(classes >= 0), count))
