"""Running a tower of convolutions only where its output is wanted. Objects cover little of an aerial image."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from advyolo.core.boxes import Array, Boxes
from advyolo.detectors.base import on_device

_DENSE_SHARE = 0.5  # of the cells; past it, gathering them costs more than it saves


def cells_near(objects: Sequence[Boxes], rows: int, columns: int, stride: float) -> Array:
    """Which cells [B, rows, columns] have their centre within one cell of an object."""
    near = np.zeros((len(objects), rows, columns), bool)
    for mask, boxes in zip(near, objects, strict=True):
        for left, top, right, bottom in np.ceil(boxes.xyxy / stride + [-1.5, -1.5, 0.5, 0.5]).clip(0).astype(int):
            mask[top:bottom, left:right] = True
    return near


def can_run_sparsely(tower: nn.Sequential) -> bool:
    """Whether it is only plain convolutions, with BatchNorm folded."""
    return all(not hasattr(layer, "bn") and getattr(_convolution(layer), "groups", 0) == 1 for layer in tower)


def at_cells(tower: nn.Sequential, x: Tensor, wanted: Array) -> Tensor:
    """The output [B, cells, C] of convolutions that keep the size, with zeros at the cells that are not `wanted`."""
    needed = [wanted]  # each layer's, which is the next one's and a rim
    for layer in list(tower)[:0:-1]:
        kernel = np.ones(_convolution(layer).kernel_size, np.uint8)
        needed.insert(0, np.stack([cv2.dilate(mask.view(np.uint8), kernel) for mask in needed[0]]).view(bool))
    if needed[0].mean() > _DENSE_SHARE:
        return tower(x).flatten(2).mT * on_device(wanted, x).flatten(1)[..., None]
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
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


def _convolution(layer: Any) -> nn.Conv2d:
    return getattr(layer, "conv", layer)


def _patches(rows: Tensor, known: Array, cells: Array, size: int) -> Tensor:
    """For each of the `cells`, its neighbours' values side by side. `rows` begins with one for each `known` cell."""
    if size == 1 and (known == cells).all():
        return rows
    images, height, width = known.shape
    places = np.full((images, height + size - 1, width + size - 1), len(rows))
    rim = size // 2
    places[:, rim : rim + height, rim : rim + width][known] = np.arange(known.sum())
    image, row, column = (axis[:, None, None] for axis in cells.nonzero())
    neighbours = places[image, row + np.arange(size)[:, None], column + np.arange(size)]
    neighbours = np.pad(neighbours, ((0, _spare(len(neighbours))), (0, 0), (0, 0)), constant_values=len(rows))
    rows = pad(rows, (0, 0, 0, 1))  # zeros, for the places beyond the map
    return rows.index_select(0, on_device(neighbours.ravel(), rows)).view(-1, size * size * rows.shape[1])


def _spare(count: int) -> int:
    """Rows to add for one of a few round counts. oneDNN compiles a kernel for each count, and keeps it: 0.6 MB."""
    return -count % max(64, 1 << count.bit_length() >> 3)
