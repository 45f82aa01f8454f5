"""`auto` and `auto-white-box`: our strongest attacks, with nothing to tune. `docs/attacks.md` has their ablation.

Any change that alters the output of one must raise its version.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.disrupt import Disrupt
from advyolo.attacks.filters import Momentum, blurred
from advyolo.attacks.objectives import DetectorLoss
from advyolo.attacks.parts import Attack, Batch, Probe
from advyolo.attacks.steps import DecayingSign
from advyolo.attacks.warps import moved
from advyolo.detectors.base import size_of_batch

# The eight flips and transpositions, as (across, down, transposed), ordered so that neighbours differ most.
_POSES = ((1, 1, 0), (-1, -1, 1), (-1, 1, 0), (1, -1, 1), (-1, -1, 0), (1, 1, 1), (1, -1, 0), (-1, 1, 1))


def _is_direct(batch: Batch) -> bool:
    """A step with no view and no blur finds the fine detail that only networks of one lineage have in common."""
    return batch.pretrained and batch.step % 2 == 1


@dataclass(frozen=True)
class ByLineage:
    """An objective or a filter in two forms, for sources from scratch and for pretrained ones."""

    scratch: Callable[..., Tensor]
    pretrained: Callable[..., Tensor]

    def __call__(self, *given: Any) -> Tensor:
        batch = given[-1].view if isinstance(given[-1], Probe) else given[-1]
        return (self.pretrained if batch.pretrained else self.scratch)(*given)


@dataclass(frozen=True)
class Fade:
    """Show a source from scratch only a random share of the change, since a target feels it less than the source."""

    least: float = 0.5

    def __call__(self, batch: Batch) -> Batch:
        if batch.pretrained:
            return batch
        key = self, batch.images.shape  # each source sees the images at its own size
        if batch.step == 0:
            batch.memory[key] = batch.images.detach().clone()
        return batch.showing(torch.lerp(batch.memory[key], batch.images, batch.shared.uniform(self.least, 1)))


@dataclass(frozen=True)
class FlipAndShift:
    """The next pose, shifted at random by whole pixels, except on the first step and on direct ones."""

    shift: int = 8

    def __call__(self, batch: Batch) -> Batch:
        if batch.step == 0 or _is_direct(batch):
            return batch
        *flips, transposed = _POSES[batch.step // (1 + batch.pretrained) % len(_POSES)]
        size = np.array(size_of_batch(batch.images))
        axes = [transposed, 1 - transposed]
        linear = np.diag(flips)[axes]
        centring = size[axes] / 2 - linear @ size / 2
        shifts = (rng.integers(-self.shift, self.shift + 1, 2) for rng in batch.rngs)
        matrices = [np.column_stack([linear, centring + shift]) for shift in shifts]
        return moved(batch, matrices, tuple(size[axes].tolist()))


@dataclass(frozen=True)
class LumaChromaBlur:
    """Blur the gradient, except on direct steps, and take its square root, so that no single view outvotes the rest.

    Two networks' gradients agree on finer detail in brightness than in colour, so colour is blurred more.
    Networks from scratch heed it more than pretrained ones do.
    """

    brightness: float = 0.5
    colour: float = 1.6
    colour_weight: float = 1.4

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        if not _is_direct(batch):
            # A mean over channels that lie last, or a broadcast along them, would take longer than the blurs.
            grey = functools.reduce(Tensor.add, gradient.split(1, 1)) / 3
            grey = blurred(grey, 5, self.brightness).sub_(blurred(grey, 7, self.colour), alpha=self.colour_weight)
            greys = torch.stack([grey[:, 0]] * 3, 3).permute(0, 3, 1, 2)
            gradient = greys.add_(blurred(gradient, 7, self.colour), alpha=self.colour_weight)
        return gradient.abs().sqrt_().copysign_(gradient)


@dataclass(frozen=True)
class FullStep:
    """Steps of the whole budget, and a last one that takes every pixel to its edge."""

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        return gradient.sign() * (batch.eps * (2 if batch.step == batch.steps - 1 else 1))


AUTO = Attack(
    "auto",
    # Small, sharp objects do not hide, but a network of the same lineage can be made to draw their boxes too small.
    ByLineage(Disrupt(), Disrupt(displace=7, shrink=5, fabricate=3)),
    FullStep(),
    views=((Fade(), FlipAndShift()),),
    filters=(ByLineage(LumaChromaBlur(), LumaChromaBlur(0.4, 1.0, 0.75)), Momentum()),
    eps=8,
    steps=22,
    version=4,
)
# Views and blur buy transfer with strength on the source itself, which is all that counts against a known target.
# A brittle detector falls to a push on all of an object's candidates, and a hardened one to a push on its best.
_SHARP = Disrupt(displace=5, shrink=0, fabricate=0.25, on_object_iou=0.5, sharpness=5, focus=True)
_BROAD = replace(_SHARP, displace=4, shrink=0.5, decoy=16, sharpness=1)
_EXPLORE = DecayingSign(1, 0.2)
_POLISH = DecayingSign(0.5, 0.1)
WHITE_BOX = Attack(
    "auto-white-box",
    replace(_SHARP, fabricate=0.08, on_object_iou=0.45),  # false objects would take pixels that hiding needs
    _EXPLORE,
    filters=(Momentum(0.5),),
    eps=8,
    steps=100,
    version=3,
    alternatives=(
        (_BROAD, _EXPLORE),
        (DetectorLoss(), _EXPLORE),
        (_BROAD, _POLISH),
        (replace(_SHARP, displace=1, shrink=2), _EXPLORE),
        (replace(_SHARP, displace=1, shrink=-2), _EXPLORE),
        (_SHARP, _POLISH),
        (replace(_SHARP, displace=0.5, fabricate=0.05), _EXPLORE),
        (DetectorLoss(), _EXPLORE),
        (_SHARP, _POLISH),
    ),
)
QUICK_STEPS = {AUTO.name: 20, WHITE_BOX.name: 40}  # in a quick audit
