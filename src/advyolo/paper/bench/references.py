"""What our attack step is timed against: a plain PyTorch loop, and the Adversarial Robustness Toolbox's PGD.

Both climb the network's own training loss on square inputs in float32, as a first implementation would.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advyolo.core.boxes import Boxes
from advyolo.networks.building import Network
from advyolo.networks.loss import TrainingLoss

EPS = 8 / 255
STEP = 1 / 255
Reference = Callable[[Tensor, Sequence[Boxes], int], Tensor]  # images from 0 to 1, their objects, and steps


class _WithLoss(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.loss = TrainingLoss(network)
        self.objects = list[Boxes]()

    def train(self, mode: bool = True) -> "_WithLoss":
        return self  # the toolbox asks for training mode, which would change BatchNorm

    def forward(self, images: Tensor, _: Any = None) -> dict[str, Tensor]:
        raw = self.network(images)
        return {"loss_total": self.loss(raw[1] if isinstance(raw, tuple) else raw, self.objects, images)}


def plain_loop(network: Network) -> Reference:
    model = _WithLoss(network.requires_grad_())

    def attack(images: Tensor, objects: Sequence[Boxes], steps: int) -> Tensor:
        x = images.clone()
        model.objects = list(objects)
        for _ in range(steps):
            model.zero_grad()
            model(x.requires_grad_())["loss_total"].backward()
            assert x.grad is not None
            x = (x.detach() + STEP * x.grad.sign()).clamp(images - EPS, images + EPS).clamp(0, 1)
        return x.cpu()

    return attack


def toolbox_pgd(network: Network, side: int, device: torch.device) -> Reference | None:
    """None where the toolbox, a development dependency, is not installed."""
    try:
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.object_detection import PyTorchYolo
    except ImportError:
        return None
    model = _WithLoss(network.requires_grad_())
    kind = "cpu" if device.type == "cpu" else "gpu"
    estimator = PyTorchYolo(model, (3, side, side), clip_values=(0, 1), attack_losses=("loss_total",), device_type=kind)

    def attack(images: Tensor, objects: Sequence[Boxes], steps: int) -> Tensor:
        model.objects = list(objects)
        labels = [{"boxes": boxes.xyxy, "labels": boxes.labels, "scores": boxes.scores} for boxes in objects]
        pgd = ProjectedGradientDescent(
            estimator, np.inf, EPS, STEP, max_iter=steps, batch_size=len(images), verbose=False
        )
        return torch.from_numpy(pgd.generate(images.cpu().numpy(), labels))

    return attack
