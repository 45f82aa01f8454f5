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

GREY_LEVELS = 8  # the budget of every loop that is timed
EPS = GREY_LEVELS / 255
STEP = 1 / 255
# An attack, which takes images from 0 to 1, their objects and a number of steps, and gives the attacked images.
Reference = Callable[[Tensor, Sequence[Boxes], int], Tensor]


class _WithLoss(nn.Module):
    """A network that returns its training loss against `objects`, in the form that the toolbox expects."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.loss = TrainingLoss(network)
        self.objects: list[Boxes] = []

    def train(self, mode: bool = True) -> "_WithLoss":
        """Stay in evaluation mode. The toolbox asks for training mode, which would change BatchNorm."""
        return self

    def forward(self, images: Tensor, _toolbox_labels: Any = None) -> dict[str, Tensor]:
        """Give the loss on a batch of images."""
        output = self.network(images)
        if isinstance(output, tuple):  # the decoded boxes, and then the head's raw output
            output = output[1]
        return {"loss_total": self.loss(output, self.objects, images)}


def plain_loop(network: Network) -> Reference:
    """Make I-FGSM as a textbook writes it, which also computes the gradients of the weights."""
    model = _WithLoss(network.requires_grad_())

    def attack(images: Tensor, objects: Sequence[Boxes], steps: int) -> Tensor:
        """Take so many sign steps up the loss."""
        attacked = images.clone()
        model.objects = list(objects)
        for _ in range(steps):
            model.zero_grad()
            attacked.requires_grad_()
            model(attacked)["loss_total"].backward()
            assert attacked.grad is not None
            attacked = attacked.detach() + STEP * attacked.grad.sign()
            attacked = attacked.clamp(images - EPS, images + EPS).clamp(0, 1)
        return attacked.cpu()

    return attack


def toolbox_pgd(network: Network, side: int, device: torch.device) -> Reference | None:
    """Make the toolbox's PGD for square images, or give None if that development dependency is not installed."""
    try:
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.object_detection import PyTorchYolo
    except ImportError:
        return None
    model = _WithLoss(network.requires_grad_())
    device_type = "cpu" if device.type == "cpu" else "gpu"
    estimator = PyTorchYolo(
        model, (3, side, side), clip_values=(0, 1), attack_losses=("loss_total",), device_type=device_type
    )

    def attack(images: Tensor, objects: Sequence[Boxes], steps: int) -> Tensor:
        """Run the toolbox for so many steps."""
        model.objects = list(objects)
        labels = [{"boxes": boxes.xyxy, "labels": boxes.labels, "scores": boxes.scores} for boxes in objects]
        pgd = ProjectedGradientDescent(
            estimator, np.inf, EPS, STEP, max_iter=steps, batch_size=len(images), verbose=False
        )
        return torch.from_numpy(pgd.generate(images.cpu().numpy(), labels))

    return attack
