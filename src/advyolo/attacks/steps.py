"""Step rules, which turn a gradient into a change in grey levels, and starting points."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from advyolo.attacks.filters import Smooth
from advyolo.attacks.parts import Batch
from advyolo.detectors.base import on_device


@dataclass(frozen=True)
class Sign:
    """Steps of `size` grey levels, or of `share` of ε if that is more.

    With `reach`, they also grow as far as it takes to reach ε at all.
    """

    size: float = 1.0
    share: float = 0.0
    reach: bool = True

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Step along the gradient's sign."""
        length = max(self.size, self.share * batch.eps)
        if self.reach:
            length = max(length, batch.eps / batch.steps)
        return gradient.sign() * length


@dataclass(frozen=True)
class DecayingSign:
    """Steps that shrink evenly from `first` to `last`, as shares of ε, and grow if together they would not reach ε."""

    first: float
    last: float

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Step along the gradient's sign."""
        shares = np.linspace(self.first, self.last, batch.steps)
        return gradient.sign() * float(batch.eps * shares[batch.step] / min(1, shares.sum()))


@dataclass(frozen=True)
class FullStep:
    """Steps of the whole of ε, and a last one of twice that, which takes every value to the edge of the budget."""

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Step along the gradient's sign."""
        is_last = batch.step == batch.steps - 1
        return gradient.sign() * (2 * batch.eps if is_last else batch.eps)


@dataclass(frozen=True)
class UniformStart:
    """A start anywhere within the budget."""

    def __call__(self, batch: Batch) -> Tensor:
        """Draw each value's change uniformly from −ε to ε."""
        return _uniform(batch) * batch.eps


@dataclass(frozen=True)
class RandomSigns:
    """A start at a random corner of the budget. With `smooth`, neighbours agree as they do under that kernel."""

    smooth: Smooth | None = None

    def __call__(self, batch: Batch) -> Tensor:
        """Move every value by ε, up or down."""
        noise = _uniform(batch)
        if self.smooth:
            noise = self.smooth(noise, batch)
        signs = (noise >= 0) * 2.0 - 1
        return signs * batch.eps


def _uniform(batch: Batch) -> Tensor:
    """Draw noise from −1 to 1 in the shape of the images, for each from its own generator."""
    height, width = batch.images.shape[2:]
    draws = np.stack([rng.random((height, width, 3), np.float32) for rng in batch.rngs])
    return on_device(draws, batch.images).permute(0, 3, 1, 2) * 2 - 1
