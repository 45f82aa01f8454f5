"""Adversarial fine-tuning: each batch is attacked through the network that is being trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from advyolo.core.classes import ClassLink
from advyolo.networks.building import Network
from advyolo.training.crops import Crop
from advyolo.training.learner import Learner


@dataclass(frozen=True)
class Hardener:
    """One large step from a random start (Wong et al., 2020), on every crop."""

    eps: float

    def __call__(self, network: Network, link: ClassLink) -> Learner:
        """Make the learner."""
        return _Attacked(network, link, 0.9 * self.eps / 255)


class _Attacked(Learner):
    def __init__(self, network: Network, link: ClassLink, eps: float) -> None:
        super().__init__(network, link)
        self._eps = eps

    def backward(self, crops: Sequence[Crop], rng: np.random.Generator, spent: float) -> None:
        eps = self._eps
        objects = [crop.objects for crop in crops]
        clean = self.as_input([crop.pixels for crop in crops])
        change = torch.from_numpy(rng.uniform(-eps, eps, clean.shape)).to(clean)
        images = (clean + change).clamp(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad(self.label_loss(self.forward(images), objects, images), images)
        images = (clean + (change + 1.25 * eps * gradient.sign()).clamp(-eps, eps)).clamp(0, 1)
        self.label_loss(self.forward(images), objects, images).backward()
