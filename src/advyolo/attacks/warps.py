"""Differentiable affine maps of a batch. Each image has its own 2×3 matrix, and its objects follow it."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from advyolo.attacks.parts import Batch
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.detectors.base import on_device, size_of_batch


def warped(batch: Batch, matrices: list[Array]) -> Batch:
    """Warp each image and its objects by its matrix, onto a black canvas of the same size."""
    size = size_of_batch(batch.images)
    return batch.showing(sampled(batch.images, matrices, size), _moved_objects(batch, matrices, size))


def moved(batch: Batch, matrices: list[Array], size: Size) -> Batch:
    """Do what `warped` does, several times as fast, for matrices that take whole pixels to whole pixels.

    The canvas has this `size`, and shows the image mirrored beyond its edges. The gradient is exact but for those.
    """
    return batch.showing(_Move.apply(batch.images, matrices, size), _moved_objects(batch, matrices, size))


class _Move(torch.autograd.Function):
    """A move by whole pixels, whose backward pass moves the gradient back."""

    @staticmethod
    def forward(context: Any, images: Tensor, matrices: list[Array], size: Size) -> Tensor:
        context.inverses = [cv2.invertAffineTransform(matrix) for matrix in matrices]
        context.size = size_of_batch(images)
        return _sampled_quickly(images, matrices, size, mirror=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sampled_quickly(gradient, context.inverses, context.size), None, None


def sampled(images: Tensor, matrices: list[Array], size: Size, mirror: bool = False) -> Tensor:
    """Warp the images bilinearly onto a canvas of `size`. Beyond their edges they are black, or else mirrored."""
    width, height = size_of_batch(images)
    to_unit = np.array([[2 / width, 0, -1], [0, 2 / height, -1]])  # grid_sample counts from -1 to 1
    inverses = np.stack([to_unit @ np.linalg.inv(np.vstack([matrix, [0, 0, 1]])) for matrix in matrices])
    along_x, along_y, origin = on_device(inverses.astype(np.float32), images)[:, None, None].unbind(4)
    xs, ys = (torch.arange(0.5, length, device=origin.device) for length in size)
    grid = (xs[:, None] * along_x + origin) + ys[:, None, None] * along_y
    return grid_sample(images, grid, padding_mode="reflection" if mirror else "zeros", align_corners=False)


def _sampled_quickly(images: Tensor, matrices: list[Array], size: Size, mirror: bool = False) -> Tensor:
    """Do what `sampled` does for moves by whole pixels, without a gradient, and on a CPU by OpenCV."""
    if images.device.type != "cpu":
        return sampled(images, matrices, size, mirror)
    channels_last = images.permute(0, 2, 3, 1).contiguous()
    border = cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT
    result = channels_last.new_empty(len(channels_last), *size[::-1], 3)
    for image, matrix, output in zip(channels_last.detach().numpy(), matrices, result.numpy(), strict=True):
        # OpenCV counts from the centre of the first pixel, and we from its corner.
        centred = np.column_stack([matrix[:, :2], matrix @ [0.5, 0.5, 1] - 0.5])
        cv2.warpAffine(image, centred, size, output, cv2.INTER_NEAREST, borderMode=border)
    return result.permute(0, 3, 1, 2)


def _moved_objects(batch: Batch, matrices: list[Array], size: Size) -> list[Boxes]:
    """Return each image's objects under its matrix, without those that have mostly left the canvas."""
    pairs = zip(batch.objects, matrices, strict=True)
    return [objects.transformed(matrix).cropped((0, 0, *size)) for objects, matrix in pairs]
