"""Turning crops into gradients."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.runtime import fast_dtype
from advyolo.detectors.base import as_batch
from advyolo.detectors.yolo.head_output import as_grey
from advyolo.networks.building import Network, input_channels
from advyolo.networks.loss import TrainingLoss
from advyolo.training.crops import Crop


class Learner:
    """Computes one network's gradients on crops as they are. Those of hardening change the crops first."""

    def __init__(self, network: Network, link: ClassLink) -> None:
        self.network = network
        self.link = link
        self.device = next(network.parameters()).device
        self._loss = TrainingLoss(network)

    def backward(self, crops: Sequence[Crop], rng: np.random.Generator, spent: float) -> None:
        """Leave the gradients of the loss on the network's weights. `spent` is the share of the budget used so far."""
        images = self.as_input([crop.pixels for crop in crops])
        self.label_loss(self.forward(images), [crop.objects for crop in crops], images).backward()

    def as_input(self, pixels: Sequence[Array]) -> Tensor:
        """Stack 8-bit images into the network's input, with values from 0 to 1."""
        return as_batch(pixels, self.device).div_(255)

    def forward(self, images: Tensor) -> Any:
        """Run the network, and give its head's raw output."""
        return raw_output(self.network, images)

    def label_loss(self, raw: Any, objects: Sequence[Boxes], images: Tensor) -> Tensor:
        """Compute the detector's own loss against each image's objects, whose labels are the dataset's."""
        return self._loss(raw, [boxes.relabelled(self.link.from_data) for boxes in objects], images, self.link)


class MakeLearner(Protocol):
    """Makes the learner of one copy of a network, before training has changed it. The class `Learner` is one."""

    def __call__(self, network: Network, link: ClassLink) -> Learner:
        """Make the learner."""


def freeze_norms(network: Network) -> None:
    """Make BatchNorm use the statistics that it has, and keep them, while the rest stays in training mode."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()


def raw_output(network: Network, images: Tensor) -> Any:
    """Run a network that is in training mode on RGB images, which a network for grey ones gets as grey."""
    if input_channels(network) == 1:
        images = as_grey(images)
    with _mixed_precision(images.device):
        return network(images)


def _mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Compute in bfloat16 where that is faster."""
    dtype = fast_dtype(device)
    if dtype == torch.float32:
        return nullcontext()
    # Inside another autocast, a cache of cast weights would outlive the optimiser's steps.
    return torch.autocast(device.type, dtype, cache_enabled=False)
