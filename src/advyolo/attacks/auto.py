"""`auto`, `auto-white-box` and `auto-hide`: our strongest attacks, with nothing to tune.

`docs/attacks.md` has their ablation. Any change that alters the output of one must raise its version.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.disrupt import Disrupt
from advyolo.attacks.filters import LumaChromaBlur, Momentum
from advyolo.attacks.hide import Hide
from advyolo.attacks.objectives import DetectorLoss
from advyolo.attacks.parts import Attack, Batch, Probe
from advyolo.attacks.steps import DecayingSign, FullStep
from advyolo.attacks.warps import moved
from advyolo.detectors.base import size_of_batch


@dataclass(frozen=True)
class Tuning:
    """The settings of `auto` that depend on whether its source began from pretrained weights.

    The source sees a random share of the change, from `min_share` to all of it, since a target may feel it less. With
    `direct_steps`, every second step has no view and no blur: such steps find the fine detail that only networks of one
    lineage have in common.
    """

    objective: Disrupt
    blur: LumaChromaBlur
    min_share: float
    direct_steps: bool

    def is_direct(self, step: int) -> bool:
        """Say whether this step has no view and no blur."""
        return self.direct_steps and step % 2 == 1


_FROM_SCRATCH = Tuning(Disrupt(), LumaChromaBlur(0.5, 1.6, 1.4), min_share=0.5, direct_steps=False)
# Small, sharp objects do not hide, but a network of the same lineage can be made to draw their boxes too small.
_PRETRAINED = Tuning(
    Disrupt(displace=7, shrink=5, fabricate=3), LumaChromaBlur(0.4, 1.0, 0.75), min_share=1, direct_steps=True
)
# The eight flips and transpositions, as (across, down, transposed), ordered so that neighbours differ most.
_POSES = ((1, 1, 0), (-1, -1, 1), (-1, 1, 0), (1, -1, 1), (-1, -1, 0), (1, 1, 1), (1, -1, 0), (-1, 1, 1))


def _tuning(batch: Batch) -> Tuning:
    """Return the settings for this batch's sources. Nothing else in `auto` reads their lineage."""
    return _PRETRAINED if batch.pretrained else _FROM_SCRATCH


@dataclass(frozen=True)
class TunedDisrupt:
    """The objective of `auto`."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return `Disrupt`, with the weights that suit the source."""
        return _tuning(probe.view).objective(probe)


@dataclass(frozen=True)
class Fade:
    """A view that weakens the change, as a target will feel it."""

    def __call__(self, batch: Batch) -> Batch:
        """Show a random share of the change since the first step, as small as the tuning allows."""
        min_share = _tuning(batch).min_share
        if min_share == 1:
            return batch
        key = self, batch.images.shape  # each source sees the images at its own size
        if key not in batch.memory:
            batch.memory[key] = batch.images.detach().clone()
        return batch.showing(torch.lerp(batch.memory[key], batch.images, batch.shared.uniform(min_share, 1)))


@dataclass(frozen=True)
class FlipAndShift:
    """A view that takes the eight flips and transpositions in turn, each shifted at random by up to `shift` pixels."""

    shift: int = 8

    def __call__(self, batch: Batch) -> Batch:
        """Show the next pose, except on the first step and on direct ones."""
        tuning = _tuning(batch)
        if batch.step == 0 or tuning.is_direct(batch.step):
            return batch
        turn = batch.step // 2 if tuning.direct_steps else batch.step
        across, down, transposed = _POSES[turn % len(_POSES)]
        axes = [1, 0] if transposed else [0, 1]
        linear = np.diag([across, down])[axes]
        size = np.array(size_of_batch(batch.images))
        new_size = size[axes]
        centring = new_size / 2 - linear @ size / 2
        shifts = [rng.integers(-self.shift, self.shift + 1, 2) for rng in batch.rngs]
        matrices = [np.column_stack([linear, centring + shift]) for shift in shifts]
        return moved(batch, matrices, tuple(new_size.tolist()))


@dataclass(frozen=True)
class BlurAndRoot:
    """The gradient filter of `auto`."""

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Blur the gradient, except on direct steps, and take its square root, so that no view outvotes the rest."""
        tuning = _tuning(batch)
        if not tuning.is_direct(batch.step):
            gradient = tuning.blur(gradient, batch)
        return gradient.abs().sqrt_().copysign_(gradient)


AUTO = Attack(
    "auto",
    TunedDisrupt(),
    FullStep(),
    views=((Fade(), FlipAndShift()),),
    filters=(BlurAndRoot(), Momentum()),
    eps=8,
    steps=22,
    version=5,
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
    version=4,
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
HIDE = Attack("auto-hide", Hide(), _EXPLORE, filters=(Momentum(0.5),), eps=8, steps=30)
QUICK_STEPS = {AUTO.name: 20, WHITE_BOX.name: 40, HIDE.name: 10}  # in a quick audit
