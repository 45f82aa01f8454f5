"""Gradient filters: what happens to a gradient before the step rule sees it."""

from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from advyolo.attacks.parts import Batch
from advyolo.detectors.base import on_device


def blurred(images: Tensor, size: int, sigma: float) -> Tensor:
    """Blur each channel with a Gaussian kernel of `size` pixels, with zeros outside the image."""
    if images.device.type != "cpu":
        return blurred_by_convolution(images, size, sigma)
    # On a CPU, OpenCV is many times faster than a depthwise convolution.
    channels_last = images.permute(0, 2, 3, 1).contiguous()
    result = channels_last.new_empty(channels_last.shape)
    for image, output in zip(channels_last.squeeze(3).numpy(), result.squeeze(3).numpy(), strict=True):
        cv2.GaussianBlur(image, (size, size), sigma, output, borderType=cv2.BORDER_CONSTANT)
    return result.permute(0, 3, 1, 2)


def blurred_by_convolution(images: Tensor, size: int, sigma: float) -> Tensor:
    """Do what `blurred` does, on any device, by one convolution down and one across."""
    channels = images.shape[1]
    kernel = on_device(cv2.getGaussianKernel(size, sigma, cv2.CV_32F), images).expand(channels, 1, size, 1)
    blurred_down = conv2d(images, kernel, padding="same", groups=channels)
    return conv2d(blurred_down, kernel.mT, padding="same", groups=channels)


@dataclass(frozen=True)
class Smooth:
    """Translation invariance, TI (Dong et al., 2019)."""

    size: int = 15
    sigma: float = 7 / 3

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Blur the gradient with a Gaussian kernel."""
        return blurred(gradient, self.size, self.sigma)


@dataclass(frozen=True)
class LumaChromaBlur:
    """A blur with one σ for brightness and a larger one for colour, since networks agree on finer detail in brightness.

    Networks from scratch heed colour more than pretrained ones do, so it has a weight too.
    """

    brightness: float
    colour: float
    colour_weight: float

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Return blur(luma) + weight · blur(gradient − luma), arranged so that few terms have three channels."""
        # A mean over channels that lie last in memory, or a broadcast along them, would take longer than the blurs.
        red, green, blue = gradient.split(1, 1)
        luma = (red + green + blue) / 3
        luma_terms = blurred(luma, 5, self.brightness).sub_(blurred(luma, 7, self.colour), alpha=self.colour_weight)
        in_each_channel = torch.stack([luma_terms[:, 0]] * 3, 3).permute(0, 3, 1, 2)
        return in_each_channel.add_(blurred(gradient, 7, self.colour), alpha=self.colour_weight)


@dataclass(frozen=True)
class Momentum:
    """Momentum, MI (Dong et al., 2018), which decays by `mu` in each step."""

    mu: float = 1.0

    def __call__(self, gradient: Tensor, batch: Batch) -> Tensor:
        """Return the running sum of the gradients, each divided by its image's mean magnitude."""
        gradient = gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
        if self in batch.memory:
            gradient = gradient.add_(batch.memory[self], alpha=self.mu)
        batch.memory[self] = gradient
        return gradient
