"""A source as an attack uses it, and its gradients on a batch."""

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.parts import Batch, Objective, Probe, View
from advyolo.attacks.views import rescaled
from advyolo.core.boxes import Array
from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.detectors.base import Merged, Output, Source
from advyolo.detectors.randomness import is_random, seeded

RANDOM_DRAWS = 4  # passes of a random source for each gradient; momentum averages over the steps too


@dataclass(frozen=True)
class LinkedSource:
    """A source, with the link from its classes to the data's.

    If `pretrained`, it began from weights that a target may share. Each gradient is the mean over `draws` passes.
    """

    source: Source
    link: ClassLink
    pretrained: bool = False
    draws: int = 1

    def __call__(self, images: Tensor) -> Output:
        """Run the source, and merge those of its classes that are one class of the data."""
        output = self.source(images)
        return Merged(output, self.link) if self.link.merged else output

    def with_enough_draws(self, pixels: Array) -> "LinkedSource":
        """Return this source set to average over several draws, if it proves to be random on that image."""
        if self.draws == 1 and is_random(self.source, pixels):
            return replace(self, draws=RANDOM_DRAWS)
        return self


class SourceOnBatch:
    """Runs one source on attacked copies of one clean batch.

    With `zoom`, the source sees them at its own input size. Unless `defended`, they skip any defence before it.
    """

    def __init__(self, linked: LinkedSource, clean: Batch, zoom: bool, defended: bool = True) -> None:
        self.linked = linked
        self._defended = defended
        self._clean = clean
        self._objects = [objects.relabelled(linked.link.from_data) for objects in clean.objects]
        self._counted = np.setdiff1d(linked.link.from_data, [-1])
        self._clean_output: Output | None = None
        self._scale = 1.0
        if zoom and not linked.source.resizes:
            self._scale = linked.source.imgsz / max(clean.images.shape[2:])

    def gradient(
        self, objective: Objective, batch: Batch, views: Sequence[Sequence[View]] = ((),), weight: float = 1.0
    ) -> Tensor:
        """Return `weight` times the objective's gradient, averaged over the chains of views and the source's draws."""
        chains = list(views) * self.linked.draws
        gradients = (self._gradient(objective, batch, chain, weight / len(chains)) for chain in chains)
        return functools.reduce(Tensor.add, gradients)

    def next_draw(self) -> AbstractContextManager[None]:
        """Return a context in which a random source takes its numbers from the attack's seed."""
        if self.linked.draws == 1:
            return nullcontext()
        return seeded(int(self._clean.shared.integers(2**32)), self.linked.source.device)

    def probe(self, batch: Batch, chain: Sequence[View] = ()) -> Probe:
        """Return what an objective may look at, for these images under one chain of views."""
        view = self._as_source_sees(batch)
        for transform in chain:
            view = transform(view)
            require(isinstance(view, Batch), f"a view should return a Batch, not a {type(view).__name__}")
            fits = torch.is_tensor(view.images) and view.images.shape[:-2] == batch.images.shape[:-2]
            require(fits, "a view should show a tensor [B, 3, H, W], with as many images as it was given")
        return Probe(self.linked, view, self._on_clean, self.linked.link.names, self._counted)

    @torch.enable_grad()
    def _gradient(self, objective: Objective, batch: Batch, chain: Sequence[View], weight: float) -> Tensor:
        """Return the gradient of one pass, which is zero if the objective does not depend on the images."""
        images = batch.images.detach().requires_grad_()
        with self.next_draw():
            value = objective(self.probe(batch.showing(images), chain))
        require(torch.is_tensor(value) and value.numel() == 1, "an objective should return a tensor of one number")
        if not value.requires_grad:
            return torch.zeros_like(images)
        return torch.autograd.grad(value * weight, images, materialize_grads=True)[0]

    def _as_source_sees(self, batch: Batch) -> Batch:
        """Return the batch after any defence, at the source's scale, and with the source's class labels."""
        images = self.linked.source.preprocess(batch.images) if self._defended else batch.images
        view = batch.showing(images, self._objects)
        return view if math.isclose(self._scale, 1) else rescaled(view, self._scale, self._scale)

    def _on_clean(self) -> Output:
        if self._clean_output is None:
            self._clean_output = self.linked(self._as_source_sees(self._clean).images)
        return self._clean_output
