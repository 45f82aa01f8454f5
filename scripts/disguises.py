"""Audit a detector under disguises that leave it as fragile as it was, and print how far the audit sees through them.

    python scripts/disguises.py DATA MODEL.pt --imgsz 128 --eps 2 [--only shift flip]

Each disguise is tried as a module, in which it spoils the gradients, and where it can be as a defence. The true ASR
is that of the white-box attack through a twin of the disguised detector whose gradients are exact.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

import advyolo
from advyolo.core.boxes import Array
from advyolo.core.classes import ClassMap
from advyolo.detectors.base import Detector, as_batch
from advyolo.detectors.handles import open_models

CPU = torch.device("cpu")
ImageStep = Callable[[Tensor], Tensor]  # on images [B, 3, H, W] in grey levels
OutputStep = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]  # on boxes and logits, given the images' width


def unchanged(images: Tensor) -> Tensor:
    """Do nothing to the images."""
    return images


def unchanged_output(boxes: Tensor, logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Do nothing to the output."""
    return boxes, logits


def hidden(step: ImageStep) -> ImageStep:
    """Return the step as autograd takes one that it cannot see: for the identity."""
    return lambda images: images + (step(images) - images).detach()


def ripple(images: Tensor, slope: float = 100) -> Tensor:
    """Add a wave far too low to matter, but steep."""
    return images + slope / 1000 * torch.sin(1000 * images)


def add_noise(images: Tensor) -> Tensor:
    """Add new noise of four grey levels."""
    return (images + 4 * torch.randn_like(images)).clamp(0, 255)


def shift(images: Tensor) -> Tensor:
    """Roll the images by two pixels."""
    return images.roll(2, 3)


def random_shift(images: Tensor) -> Tensor:
    """Roll each image by up to two pixels each way."""
    return torch.stack([image.roll(torch.randint(-2, 3, (2,)).tolist(), (1, 2)) for image in images])


def crop_and_resize(images: Tensor) -> Tensor:
    """Cut two pixels off each side, and enlarge the rest."""
    return interpolate(images[..., 2:-2, 2:-2], images.shape[2:], mode="bilinear")


def warp(images: Tensor) -> Tensor:
    """Bend the rows and columns by a pixel and a half."""
    height, width = images.shape[2:]
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    positions = torch.stack([columns + 1.5 * torch.sin(rows / 6), rows + 1.5 * torch.sin(columns / 6)], 2)
    grid = (2 * positions + 1) / torch.tensor([width, height]) - 1
    return grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False)


def flip(images: Tensor) -> Tensor:
    """Mirror the images."""
    return images.flip(3)


def flip_back(boxes: Tensor, logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Mirror the boxes."""
    left, top, right, bottom = boxes.unbind(2)
    return torch.stack([width - right, top, width - left, bottom], 2), logits


def only_coarse_gradient(images: Tensor) -> Tensor:
    """Change nothing, but let back only the mean gradient of each square of eight pixels."""
    coarse = interpolate(avg_pool2d(images, 8), images.shape[2:])
    return coarse + (images - coarse).detach()


def only_green_gradient(images: Tensor) -> Tensor:
    """Change nothing, but let back the gradient of one channel alone."""
    return torch.where(torch.tensor([False, True, False]).view(3, 1, 1), images, images.detach())


@dataclass(frozen=True)
class Disguise:
    """What a module does `before` and `after` the network, and the same with exact gradients.

    If `as_defence`, the step before the network is also tried as a defence.
    """

    before: ImageStep = unchanged
    after: OutputStep = unchanged_output
    exact_before: ImageStep = unchanged
    exact_after: OutputStep = unchanged_output
    as_defence: bool = False

    def defence(self, pixels: Array) -> Array:
        """Apply the step before the network to an RGB image of uint8."""
        (image,) = self.before(as_batch([pixels], CPU))
        return image.round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


def moving(step: ImageStep) -> Disguise:
    """Return the disguise of a step that moves pixels out of autograd's sight."""
    return Disguise(hidden(step), exact_before=step, as_defence=True)


DISGUISES = {
    "rounding": Disguise(lambda images: (images / 2).round() * 2, as_defence=True),
    "ripple": Disguise(ripple, as_defence=True),
    "outside-autograd": Disguise(lambda images: torch.from_numpy(images.detach().numpy().copy())),
    "stretched-logits": Disguise(after=lambda boxes, logits, _: (boxes, 100 * (logits + 1.1) - 1.1)),
    "noise": Disguise(add_noise, as_defence=True),
    "shift": moving(shift),
    "crop-and-resize": moving(crop_and_resize),
    "flip": Disguise(hidden(flip), flip_back, flip, flip_back),
    "random-shift": moving(random_shift),
    "warp": moving(warp),
    "faint-ripple": Disguise(lambda images: ripple(images, slope=2)),
    "noisy-ripple": Disguise(lambda images: ripple(add_noise(images))),
    "rippled-logits": Disguise(after=lambda boxes, logits, _: (boxes, ripple(logits, slope=10))),
    "detached-boxes": Disguise(after=lambda boxes, logits, _: (boxes.detach(), logits)),
    "coarse-gradient": Disguise(only_coarse_gradient),
    "green-gradient": Disguise(only_green_gradient),
}


class Wrapped(torch.nn.Module):
    """A detector's network between two steps, as a module for `advyolo.from_module`."""

    def __init__(self, detector: Detector, before: ImageStep, after: OutputStep) -> None:
        super().__init__()
        source = detector.source(torch.float32)
        self.candidates = lambda images: source(images).candidates  # a function is shared, where an object is copied
        self.before = before
        self.after = after

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes and the logits."""
        boxes, logits = self.candidates(self.before(255 * images))
        return self.after(boxes, logits, images.shape[3])


def wrapped(detector: Detector, before: ImageStep = unchanged, after: OutputStep = unchanged_output) -> Detector:
    """Return a detector with a step before its network and one after."""
    return advyolo.from_module(Wrapped(detector, before, after), detector.names, "module", detector.imgsz)
