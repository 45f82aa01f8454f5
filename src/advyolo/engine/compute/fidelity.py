"""The PSNR and SSIM of a batch of attacked images, on whichever device attacked them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from advyolo.core.boxes import Array
from advyolo.detectors.base import as_batch, on_device
from advyolo.metrics.quality import WINDOW, decibels, psnr, similarities, ssim

_SCENE = 1 << 22  # pixels; the host takes a larger image in strips


def fidelities(clean: Sequence[Array], attacked: Sequence[Array], device: torch.device) -> list[tuple[float, float]]:
    if device.type != "cpu" and all(min(x.shape[:2]) >= WINDOW and x[..., 0].size <= _SCENE for x in clean):
        return batched(clean, attacked, device)
    return [(psnr(*pair), ssim(*pair)) for pair in zip(clean, attacked, strict=True)]


def batched(clean: Sequence[Array], attacked: Sequence[Array], device: torch.device) -> list[tuple[float, float]]:
    """Images are padded to one shape, and windows that reach into the padding do not count."""
    shape = np.max([pixels.shape for pixels in clean], 0)
    each = (1, 2, 3)
    x, y = (as_batch([_padded(pixels, shape) for pixels in images], device) for images in (clean, attacked))
    similarity = similarities(x, y, partial(avg_pool2d, kernel_size=WINDOW, stride=1))
    heights, widths, _ = on_device(np.array([pixels.shape for pixels in clean]), x).T[..., None, None, None]
    down, across = (torch.arange(WINDOW, side + 1, device=device) for side in shape[:2])
    counted = ((down[:, None] <= heights) & (across <= widths)).expand_as(similarity)
    sums = torch.stack([(x - y).square().sum(each), (similarity * counted).sum(each) / counted.sum(each)], 1)
    return [(decibels(error / pixels.size), mean) for pixels, (error, mean) in zip(clean, sums.tolist(), strict=True)]


def _padded(pixels: Array, shape: Array) -> Array:
    return np.pad(pixels, [(0, lacking) for lacking in shape - pixels.shape])
