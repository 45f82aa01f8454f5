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
    """On a black canvas of the same size."""
    size = size_of_batch(batch.images)
    return batch.showing(sampled(batch.images, matrices, size), _objects(batch, matrices, size))


def moved(batch: Batch, matrices: list[Array], size: Size) -> Batch:
    """Under maps that take pixels to pixels, on a canvas of `size`, with the image mirrored beyond its edges.

    The gradient is moved back, which is exact but for those edges, and several times as fast.
    """
    return batch.showing(_Move.apply(batch.images, matrices, size), _objects(batch, matrices, size))


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, matrices: list[Array], size: Size) -> Tensor:
        context.back = [cv2.invertAffineTransform(matrix) for matrix in matrices], size_of_batch(images)
        return _sampled_quickly(images, matrices, size, mirror=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sampled_quickly(gradient, *context.back), None, None


def sampled(images: Tensor, matrices: list[Array], size: Size, mirror: bool = False) -> Tensor:
    width, height = size_of_batch(images)
    to_unit = np.array([[2 / width, 0, -1], [0, 2 / height, -1]])
    inverses = np.stack([to_unit @ np.linalg.inv(np.vstack([matrix, [0, 0, 1]])) for matrix in matrices])
    along_x, along_y, origin = on_device(inverses.astype(np.float32), images)[:, None, None].unbind(4)
    xs, ys = (torch.arange(0.5, length, device=origin.device) for length in size)
    grid = (xs[:, None] * along_x + origin) + ys[:, None, None] * along_y
    return grid_sample(images, grid, padding_mode="reflection" if mirror else "zeros", align_corners=False)


def _sampled_quickly(images: Tensor, matrices: list[Array], size: Size, mirror: bool = False) -> Tensor:
    if images.device.type != "cpu":
        return sampled(images, matrices, size, mirror)
    planes = images.permute(0, 2, 3, 1).contiguous()
    border = cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT
    result = planes.new_empty(len(planes), *size[::-1], 3)
    for plane, matrix, target in zip(planes.detach().numpy(), matrices, result.numpy(), strict=True):
        # OpenCV counts from the centre of the first pixel, and we from its corner.
        centred = np.column_stack([matrix[:, :2], matrix @ [0.5, 0.5, 1] - 0.5])
        cv2.warpAffine(plane, centred, size, target, cv2.INTER_NEAREST, borderMode=border)
    return result.permute(0, 3, 1, 2)


def _objects(batch: Batch, matrices: list[Array], size: Size) -> list[Boxes]:
    return [each.transformed(m).cropped((0, 0, *size)) for each, m in zip(batch.objects, matrices, strict=True)]
