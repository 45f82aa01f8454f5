"""What hardening learns from each crop."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advyolo.core.classes import ClassLink
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.building import Network
from advyolo.training.crops import Crop
from advyolo.training.hardening import adversary
from advyolo.training.hardening.teacher import imitation_loss
from advyolo.training.hardening.weather import Weather
from advyolo.training.learner import Learner, freeze_norms, raw_output

_DEGRADED_SHARE = 0.85  # of the crops, against weather alone; the others stay clean
_DEGRADED_SHARE_BESIDE_ATTACKS = 0.3  # the others are attacked
_EPS_SHARE = 0.9  # at 0.7 the white-box mAP was an eighth lower, and the clean mAP no higher
RAMP_SHARE = 0.15  # of the budget, over which ε rises from 0


@dataclass(frozen=True)
class Against:
    """What to harden against: attacks within `eps` grey levels, `weather`, or both.

    A network that `imitates` learns from the original detector as a teacher, and not from the labels.
    With `trained_layers`, only so many of the network's first layers learn.
    """

    eps: int | None
    weather: Weather | None
    imitates: bool = False
    trained_layers: int | None = None

    def __call__(self, network: Network, link: ClassLink) -> "HardeningLearner":
        """Make the learner of one copy of the network, whose weights are still the original's."""
        return HardeningLearner(network, link, self)


class HardeningLearner(Learner):
    """Degrades or attacks each crop, and learns its labels or else what the original gives on the clean crop."""

    def __init__(self, network: Network, link: ClassLink, against: Against) -> None:
        super().__init__(network, link)
        self.attack_steps = 1
        self._against = against
        self._teacher = None
        if against.imitates and not isinstance(network.model[-1], AnchoredHead):
            self._teacher = copy.deepcopy(network).requires_grad_(False)
            freeze_norms(self._teacher)

    def backward(self, crops: Sequence[Crop], rng: np.random.Generator, spent: float) -> None:
        """Leave on the network's weights the gradients of the loss on the changed crops."""
        clean = self.as_input([crop.pixels for crop in crops])
        images = self._changed(clean, crops, rng, spent)
        raw = self.forward(images)
        if self._teacher is None:
            loss = self.label_loss(raw, [crop.objects for crop in crops], images)
        else:
            loss = imitation_loss(raw, raw_output(self._teacher, clean))
        loss.backward()

    def attack_strength(self, crops: Sequence[Crop]) -> float:
        """Measure on these crops how the attack that it trains on compares with a thorough one; 1 is as strong."""
        assert self._against.eps is not None
        images = self.as_input([crop.pixels for crop in crops])
        return adversary.strength(images, self._loss_on(crops), _EPS_SHARE * self._against.eps, self.attack_steps)

    def _changed(self, clean: Tensor, crops: Sequence[Crop], rng: np.random.Generator, spent: float) -> Tensor:
        """Put some of the crops under weather, and attack the others."""
        eps = self._against.eps
        weather = self._against.weather
        images = clean.clone()
        is_degraded = np.zeros(len(crops), bool)
        if weather is not None:
            share = _DEGRADED_SHARE if eps is None else _DEGRADED_SHARE_BESIDE_ATTACKS
            is_degraded = rng.random(len(crops)) < share
            for index in np.flatnonzero(is_degraded).tolist():
                images[index] = self.as_input([weather.degrade(*crops[index], rng)])[0]
        others = np.flatnonzero(~is_degraded).tolist()
        if eps is not None and others:
            eps_now = _EPS_SHARE * eps * min(1, spent / RAMP_SHARE)
            loss_of = self._loss_on([crops[index] for index in others])
            to_attack = clean[others].contiguous(memory_format=torch.channels_last)
            images[others] = adversary.attacked(to_attack, loss_of, eps_now, self.attack_steps, rng)
        return images

    def _loss_on(self, crops: Sequence[Crop]) -> adversary.Loss:
        """Give the loss against these crops' labels, as a function of their images."""
        objects = [crop.objects for crop in crops]
        return lambda images: self.label_loss(self.forward(images), objects, images)
