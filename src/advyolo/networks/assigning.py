"""Ultralytics' task-aligned assignment of objects to cells, for a whole batch.

Only a cell inside an object can be given to it. The host lists those pairs from the labels alone, so every shape is
known beforehand, nothing is read back from the device, and the work grows with the objects' area.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.networks import upstream

Level = tuple[int, int, float]  # rows, columns, stride
_THINNEST = 2  # pixels; Ultralytics trains on no thinner oriented box


class Pairs(NamedTuple):
    """Objects with the cells inside them, object by object. `truth` is (x, y, w, h), and an angle if oriented."""

    owner: Tensor
    image: Tensor
    cell: Tensor
    label: Tensor
    truth: Tensor
    centre: Tensor
    stride: Tensor

    def at(self, chosen: Tensor) -> "Pairs":
        return Pairs(*(part[chosen] for part in self))


def pairs_of(objects: Sequence[Boxes], levels: Sequence[Level], oriented: bool, device: torch.device) -> Pairs:
    every = Boxes.joined(objects)
    images = np.repeat(np.arange(len(objects)), [len(boxes) for boxes in objects])
    if oriented:
        truth = upstream.xyxyxyxy2xywhr(every.polygons.reshape(-1, 8)).reshape(-1, 5).astype(np.float32)
        usable = (truth[:, 2:4] >= _THINNEST).all(1)
    else:
        truth = np.hstack([every.xyxy[:, :2] + every.sides / 2, every.sides])
        usable = every.xyxy.sum(1) > 0
    half = truth[:, 2:4].clip(levels[:2][-1][2]) / 2  # a small object still gets some cells
    cos, sin = (turn(truth[:, 4] if oriented else np.zeros(len(truth))) for turn in (np.cos, np.sin))
    reach = half * np.abs(cos)[:, None] + half[:, ::-1] * np.abs(sin)[:, None]
    parts = []
    first = 0
    for rows, columns, stride in levels:
        low = np.floor((truth[:, :2] - reach) / stride + 0.5).clip(0).astype(int)
        spans = (np.ceil((truth[:, :2] + reach) / stride - 0.5).clip(0, [columns, rows]).astype(int) - low).clip(0)
        owner, place = _runs(spans.prod(1) * usable)
        row, column = np.divmod(place, spans[owner, 0])
        row = row + low[owner, 1]
        column = column + low[owner, 0]
        centre = (np.column_stack([column, row]) + 0.5) * stride
        parts.append((owner, first + row * columns + column, centre, np.full((len(owner), 1), stride)))
        first += rows * columns
    owner, cell, centre, strides = map(np.concatenate, zip(*parts, strict=True))
    (x, y) = (centre - truth[owner, :2]).T
    cos = cos[owner]
    sin = sin[owner]
    (inside,) = (half[owner] >= np.abs([x * cos + y * sin, y * cos - x * sin]).T).all(1).nonzero()
    kept = inside[np.argsort(owner[inside], kind="stable")]
    owner = owner[kept]
    wholes = np.stack([owner, images[owner], cell[kept], every.labels[owner]])
    reals = np.hstack([truth[owner], centre[kept], strides[kept]], dtype=np.float32)
    whole, real = (torch.from_numpy(array).to(device, non_blocking=True) for array in (wholes, reals))
    return Pairs(whole[0], whole[1], whole[2], whole[3], real[:, :-3], real[:, -3:-1], real[:, -1:])


def _runs(lengths: Array) -> tuple[Array, Array]:
    """For runs of these lengths, end to end: each item's run, and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def assigned(
    pairs: Pairs, scores: Tensor, overlaps: Tensor, counts: tuple[int, int, int], best: int, single: bool
) -> Tensor:
    """Each pair's target score, which is 0 unless its object gets its cell.

    `counts` are those of objects, images and cells. An object claims its `best` cells by score and overlap; a cell that
    several claim goes to the object that it overlaps most; with `single`, an object then keeps only one.
    """
    (objects, images, cells) = counts
    merit = scores.sqrt() * overlaps**6
    owner = pairs.owner
    cell = pairs.image * cells + pairs.cell
    order = merit.argsort(descending=True, stable=True)
    order = order[owner[order].argsort(stable=True)]
    ranks = torch.arange(len(owner), device=owner.device) - torch.searchsorted(owner, owner)
    claimed = torch.zeros_like(merit).scatter_(0, order, (ranks < best).float()) * (merit > 0)
    contested = merit.new_zeros(images * cells).index_add_(0, cell, claimed)[cell] > 1
    given = torch.where(contested, _is_first_best(overlaps, cell, images * cells), claimed)
    if single:
        given = given * _is_first_best(merit * given, owner, objects)
    merit = merit * given
    return merit * _highest(overlaps * given, owner, objects) / (_highest(merit, owner, objects) + 1e-9)


def _highest(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """For each value, the highest of its group. None is negative."""
    return values.new_zeros(groups).scatter_reduce_(0, group, values, "amax")[group]


def _is_first_best(values: Tensor, group: Tensor, groups: int) -> Tensor:
    earliness = torch.arange(len(values), 0, -1, device=values.device) * (values == _highest(values, group, groups))
    return earliness == _highest(earliness, group, groups)
