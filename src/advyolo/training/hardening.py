"""Adversarial fine-tuning: each batch is attacked through the network that is being trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from advyolo.attacks.loop import LinkedSource, run_steps
from advyolo.attacks.objectives import DetectorLoss
from advyolo.attacks.parts import Attack, Batch
from advyolo.attacks.steps import Sign, UniformStart
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.detectors.yolo.source import YoloSource
from advyolo.networks.building import Network
from advyolo.training.trainer import mixed_precision

RATE = 0.4  # of the learning rate from scratch: robust features lie far from ordinary ones
_SHARE = 0.9  # of ε; at 0.7 the white-box mAP was an eighth lower, and the clean mAP no higher


@dataclass(frozen=True)
class Hardener:
    """One large step from a random start (Wong et al., 2020), on every crop."""

    eps: float

    @property
    def attack(self) -> Attack:
        return Attack("fast", DetectorLoss(), Sign(0, share=1.25), start=UniformStart(), eps=self.eps, steps=1)

    def __call__(
        self, network: Network, images: Tensor, objects: Sequence[Boxes], link: ClassLink, rng: np.random.Generator
    ) -> Tensor:
        eps = _SHARE * self.eps
        member = LinkedSource(YoloSource(network, images.shape[3]), link)
        batch = Batch(images * 255, objects, [rng] * len(images), rng, {}, eps)
        network.eval()  # so that attacking leaves BatchNorm's statistics alone
        with mixed_precision(images.device):
            images = run_steps(self.attack, [member], batch, eps)[0] / 255
        network.train()
        return images
