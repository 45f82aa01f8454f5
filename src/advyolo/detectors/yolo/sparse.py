"""Running a tower of convolutions only where its output is wanted. Objects cover little of an aerial image."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from advyolo.core.boxes import Array, Boxes
from advyolo.detectors.base import on_device
from advyolo.networks import upstream

_DENSE_SHARE = 0.5  # of the cells; past it, gathering them costs more than it saves


def cells_near(objects: Sequence[Boxes], rows: int, columns: int, stride: float) -> Array:
    """Mark the cells [B, rows, columns] that have their centre within one cell of an object."""
    near = np.zeros((len(objects), rows, columns), bool)
    for mask, boxes in zip(near, objects, strict=True):
        windows = np.ceil(boxes.xyxy / stride + [-1.5, -1.5, 0.5, 0.5]).clip(0).astype(int)
        for left, top, right, bottom in windows:
            mask[top:bottom, left:right] = True
    return near


def can_run_sparsely(tower: nn.Sequential) -> bool:
    """Tell whether a tower is only plain convolutions that keep the size, with their BatchNorm folded in."""
    return isinstance(tower, nn.Sequential) and all(map(_is_plain, tower))


def at_cells(tower: nn.Sequential, x: Tensor, wanted: Array) -> Tensor:
    """Return a tower's output [B, cells, C] on the map `x`, with zeros at the cells that are not `wanted`."""
    needed = _needed_cells(tower, wanted)
    if needed[0].mean() > _DENSE_SHARE:
        return tower(x).flatten(2).mT * on_device(wanted, x).flatten(1)[..., None]
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)  # one for each known cell
    known = np.ones_like(wanted)
    for layer, cells in zip(tower, needed, strict=True):
        convolution = _convolution(layer)
        patches = _patches(rows, known, cells, convolution.kernel_size[0])
        rows = linear(patches, convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)
        rows = getattr(layer, "act", nn.Identity())(rows)
        known = cells
    places = on_device(np.flatnonzero(wanted), x)
    spread = rows.new_zeros(wanted.size, rows.shape[1]).index_copy_(0, places, rows[: len(places)])
    return spread.unflatten(0, (len(x), -1))


def _is_plain(layer: nn.Module) -> bool:
    """Tell whether a layer is a square, dense convolution that keeps the size, and at most an activation after it."""
    parts = {name for name, _ in layer.named_modules() if name}
    if type(layer) not in (nn.Conv2d, upstream.Conv) or not parts <= {"conv", "act"}:
        return False
    convolution = _convolution(layer)
    side = convolution.kernel_size[0]
    is_square = convolution.kernel_size == (side, side)
    keeps_size = convolution.stride == (1, 1) and convolution.padding == (side // 2, side // 2)
    return is_square and keeps_size and convolution.groups == 1


def _needed_cells(tower: nn.Sequential, wanted: Array) -> list[Array]:
    """Mark the cells that each layer must compute: those of the next layer, and the rim that its kernel reads."""
    needed = [wanted]
    for next_layer in reversed(list(tower)[1:]):
        kernel = np.ones(_convolution(next_layer).kernel_size, np.uint8)
        widened = [cv2.dilate(mask.view(np.uint8), kernel) for mask in needed[0]]
        needed.insert(0, np.stack(widened).view(bool))
    return needed


def _convolution(layer: Any) -> nn.Conv2d:
    return getattr(layer, "conv", layer)


def _patches(rows: Tensor, known: Array, cells: Array, size: int) -> Tensor:
    """Gather, for each of the `cells`, the values of the `size` × `size` cells around it, side by side.

    `rows` begins with the values of the `known` cells, in their order. Spare rows may follow, here and in the result.
    """
    if size == 1 and (known == cells).all():
        return rows
    images, height, width = known.shape
    zero_row = len(rows)  # stands for the padding around the map
    rows = pad(rows, (0, 0, 0, 1))
    rim = size // 2
    row_of_cell = np.full((images, height + 2 * rim, width + 2 * rim), zero_row)
    row_of_cell[:, rim : rim + height, rim : rim + width][known] = np.arange(known.sum())
    image, top, left = (axis[:, None, None] for axis in cells.nonzero())
    neighbours = row_of_cell[image, top + np.arange(size)[:, None], left + np.arange(size)]
    neighbours = np.pad(neighbours, ((0, _spare_rows(len(neighbours))), (0, 0), (0, 0)), constant_values=zero_row)
    return rows.index_select(0, on_device(neighbours.ravel(), rows)).view(-1, size * size * rows.shape[1])


def _spare_rows(count: int) -> int:
    """Return how many rows round a count up to one of few. oneDNN compiles a kernel of 0.6 MB for each count."""
    next_power_of_two = 2 ** count.bit_length()
    step = max(64, next_power_of_two // 8)
    return -count % step
