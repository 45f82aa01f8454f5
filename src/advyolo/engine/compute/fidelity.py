"""The PSNR and SSIM of a batch of attacked images, on whichever device attacked them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from advyolo.core.boxes import Array
from advyolo.detectors.base import as_batch, on_device
from advyolo.metrics.quality import WINDOW, decibels, psnr, similarities, ssim

_SCENE_PIXELS = 1 << 22  # the host takes a larger image in strips
_IMAGE_AXES = (1, 2, 3)


def fidelities(clean: Sequence[Array], attacked: Sequence[Array], device: torch.device) -> list[tuple[float, float]]:
    """Give the PSNR and the SSIM of each attacked image."""
    if device.type != "cpu" and all(map(_suits_the_device, clean)):
        return batched(clean, attacked, device)
    return [(psnr(*pair), ssim(*pair)) for pair in zip(clean, attacked, strict=True)]


def _suits_the_device(pixels: Array) -> bool:
    """Tell whether an image holds a window of SSIM, and is no scene."""
    height, width, _ = pixels.shape
    return min(height, width) >= WINDOW and height * width <= _SCENE_PIXELS


def batched(clean: Sequence[Array], attacked: Sequence[Array], device: torch.device) -> list[tuple[float, float]]:
    """Measure all the images in one pass. They are padded to one shape, and the padding does not count."""
    shapes = np.array([pixels.shape for pixels in clean])
    largest = shapes.max(0)
    before = as_batch([_padded(pixels, largest) for pixels in clean], device)
    after = as_batch([_padded(pixels, largest) for pixels in attacked], device)
    squared_errors = (before - after).square().sum(_IMAGE_AXES)

    similarity = similarities(before, after, partial(avg_pool2d, kernel_size=WINDOW, stride=1))
    heights = on_device(shapes[:, 0], before).view(-1, 1, 1, 1)
    widths = on_device(shapes[:, 1], before).view(-1, 1, 1, 1)
    window_bottoms = torch.arange(WINDOW, largest[0] + 1, device=device)[:, None]
    window_rights = torch.arange(WINDOW, largest[1] + 1, device=device)
    is_inside = ((window_bottoms <= heights) & (window_rights <= widths)).expand_as(similarity)
    mean_similarities = (similarity * is_inside).sum(_IMAGE_AXES) / is_inside.sum(_IMAGE_AXES)

    rows = torch.stack([squared_errors, mean_similarities], 1).tolist()  # one read from the device
    return [(decibels(error / pixels.size), mean) for pixels, (error, mean) in zip(clean, rows, strict=True)]


def _padded(pixels: Array, shape: Array) -> Array:
    """Pad an image with zeros at its bottom and right."""
    return np.pad(pixels, [(0, lacking) for lacking in shape - pixels.shape])
