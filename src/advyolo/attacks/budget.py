"""What an attack may do to an image: move each value by at most ε, and keep a grey image grey."""

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.attacks.parts import Batch
from advyolo.core.boxes import Array
from advyolo.detectors.base import on_device

_CHROMA_NOISE = 4  # grey levels between two channels of a pixel, of which a JPEG file may put each off by two
_MAX_CAST = 0.25  # grey levels between two channels' means; noise averages out, and faint colour does not


def is_grey(pixels: Array) -> bool:
    """Say whether an RGB image of uint8 is grey: whether its channels are equal everywhere, but for chroma noise."""
    red, green, blue = cv2.split(pixels)
    pairs = (red, green), (green, blue), (blue, red)
    if any(cv2.norm(first, second, cv2.NORM_INF) > _CHROMA_NOISE for first, second in pairs):
        return False
    return bool(np.ptp(cv2.mean(pixels)[:3]) < _MAX_CAST)


class Budget:
    """The images that an attack may make of a clean batch.

    Each value stays within `room` of the clean one, and from 0 to 255. The channels of a grey image change alike.
    No part of an attack is ever given these tensors, so none can move the bounds.
    """

    def __init__(self, clean: Batch, room: Tensor | float) -> None:
        self._clean = clean.images
        self._lowest = (clean.images - room).clamp_(min=0)
        self._highest = (clean.images + room).clamp_(max=255)
        self._grey: Tensor | None = None
        if any(clean.grey):
            self._grey = on_device(np.array(clean.grey), clean.images).view(-1, 1, 1, 1)
            # A grey pixel stops as soon as one of its channels reaches black or white.
            lowest = self._clean + (self._lowest - self._clean).amax(1, keepdim=True)
            highest = self._clean + (self._highest - self._clean).amin(1, keepdim=True)
            self._lowest = torch.where(self._grey, lowest, self._lowest)
            self._highest = torch.where(self._grey, highest, self._highest)

    def project(self, images: Tensor) -> Tensor:
        """Return the nearest images within the budget. A value that is not a number goes back to the clean one."""
        # Choosing value by value is slow on a CPU, and asking whether it is needed would make a GPU wait.
        if not images.is_cpu or images.sum().isnan():
            images = torch.where(images.isnan(), self._clean, images)
        if self._grey is not None:
            # The first channel speaks for all: a mean of three random signs would fall short of ε.
            images = torch.where(self._grey, self._clean + (images - self._clean)[:, :1], images)
        return images.clamp(self._lowest, self._highest)

    def rounded(self, images: Tensor) -> Tensor:
        """Return the images in whole grey levels, still within the budget if its room is whole."""
        return self.project(images.round())

    def tied(self, gradient: Tensor) -> Tensor:
        """Return the gradient with, for each grey image, the sum over its channels in every channel."""
        if self._grey is None:
            return gradient
        return torch.where(self._grey, gradient.sum(1, keepdim=True), gradient)
