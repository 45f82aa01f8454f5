"""Ultralytics' task-aligned assignment of objects to the cells of a detection head, for a whole batch.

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

_THINNEST = 2  # pixels; Ultralytics trains on no thinner oriented box


class Level(NamedTuple):
    """One of the head's grids of cells. `stride` is the side of a cell in pixels."""

    rows: int
    columns: int
    stride: float


class Pairs(NamedTuple):
    """One row for each object and each cell inside it, sorted by object.

    `owner` is the object's place among all those of the batch, and `cell` the cell's place among those of all levels.
    `truth` is the object's (x, y, width, height) in pixels, and its angle if it is oriented. `centre` and `stride`
    are the cell's.
    """

    owner: Tensor
    image: Tensor
    cell: Tensor
    label: Tensor
    truth: Tensor
    centre: Tensor
    stride: Tensor

    def at(self, rows: Tensor) -> "Pairs":
        """Keep only these rows."""
        return Pairs(*(column[rows] for column in self))


def pairs_of(objects: Sequence[Boxes], levels: Sequence[Level], oriented: bool, device: torch.device) -> Pairs:
    """List every pair of an object and a cell whose centre lies inside it. `objects` has an entry for each image."""
    boxes = Boxes.joined(objects)
    images = np.repeat(np.arange(len(objects)), [len(each) for each in objects])
    if oriented:
        truth = upstream.xyxyxyxy2xywhr(boxes.polygons.reshape(-1, 8)).reshape(-1, 5).astype(np.float32)
        angles = truth[:, 4]
        usable = (truth[:, 2:4] >= _THINNEST).all(1)
    else:
        truth = np.hstack([boxes.xyxy[:, :2] + boxes.sides / 2, boxes.sides])
        angles = np.zeros(len(truth))
        usable = boxes.xyxy.sum(1) > 0  # Ultralytics takes the others for padding

    # A small object counts as large as a cell of the second level, so that it still gets some cells.
    smallest_side = levels[min(1, len(levels) - 1)].stride
    half_sides = truth[:, 2:4].clip(smallest_side) / 2
    cos = np.cos(angles)
    sin = np.sin(angles)
    reach = half_sides * np.abs(cos)[:, None] + half_sides[:, ::-1] * np.abs(sin)[:, None]
    owner, cell, centre, stride = _cells_within(truth[:, :2] - reach, truth[:, :2] + reach, usable, levels)

    # Those cells fill an upright box around each object. Keep the ones inside the object itself.
    x, y = (centre - truth[owner, :2]).T
    along = x * cos[owner] + y * sin[owner]
    across = y * cos[owner] - x * sin[owner]
    inside = np.flatnonzero((half_sides[owner] >= np.abs([along, across]).T).all(1))
    rows = inside[np.argsort(owner[inside], kind="stable")]
    owner = owner[rows]

    # Two transfers to the device cost less than seven.
    integers = np.stack([owner, images[owner], cell[rows], boxes.labels[owner]])
    floats = np.hstack([truth[owner], centre[rows], stride[rows]], dtype=np.float32)
    indices = torch.from_numpy(integers).to(device, non_blocking=True)
    geometry = torch.from_numpy(floats).to(device, non_blocking=True)
    return Pairs(*indices.unbind(), *geometry.split([truth.shape[1], 2, 1], 1))


def _cells_within(top_left: Array, bottom_right: Array, usable: Array, levels: Sequence[Level]) -> list[Array]:
    """List the cells whose centres lie in each usable upright box: the box's index, and the cell's, centre, stride."""
    parts = []
    first_cell = 0
    for rows, columns, stride in levels:
        start = np.floor(top_left / stride + 0.5).clip(0).astype(int)
        end = np.ceil(bottom_right / stride - 0.5).clip(0, [columns, rows]).astype(int)
        spans = (end - start).clip(0)
        counts = np.where(usable, spans.prod(1), 0)
        owner = np.repeat(np.arange(len(counts)), counts)
        place_in_box = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
        row = start[owner, 1] + place_in_box // spans[owner, 0]
        column = start[owner, 0] + place_in_box % spans[owner, 0]
        centre = (np.column_stack([column, row]) + 0.5) * stride
        parts.append((owner, first_cell + row * columns + column, centre, np.full((len(owner), 1), stride)))
        first_cell += rows * columns
    return [np.concatenate(field) for field in zip(*parts, strict=True)]


def target_scores(
    pairs: Pairs,
    scores: Tensor,
    overlaps: Tensor,
    *,
    objects: int,
    images: int,
    cells: int,
    claims: int,
    one_to_one: bool,
) -> Tensor:
    """Give each pair the score that its cell should learn, which is 0 unless its object gets that cell.

    `scores` and `overlaps` are what each pair's cell now predicts for its object. An object claims its `claims` best
    cells by both. A cell that several claim goes to the object that it overlaps most. With `one_to_one`, an object
    then keeps only its best. `objects` and `images` count those of the batch, and `cells` those of one image.
    """
    merit = scores.sqrt() * overlaps**6
    owner = pairs.owner
    cell = pairs.image * cells + pairs.cell
    all_cells = images * cells

    best_first = merit.argsort(descending=True, stable=True)
    by_owner_then_merit = best_first[owner[best_first].argsort(stable=True)]
    rank_in_owner = torch.arange(len(owner), device=owner.device) - torch.searchsorted(owner, owner)
    claimed = torch.zeros_like(merit).scatter_(0, by_owner_then_merit, (rank_in_owner < claims).float())
    claimed = claimed * (merit > 0)

    contested = merit.new_zeros(all_cells).index_add_(0, cell, claimed)[cell] > 1
    given = torch.where(contested, _is_first_best(overlaps, cell, all_cells), claimed)
    if one_to_one:
        given = given * _is_first_best(merit * given, owner, objects)

    # An object's best cell learns the object's best overlap, and its other cells less, in proportion to their merit.
    merit = merit * given
    return merit * _highest(overlaps * given, owner, objects) / (_highest(merit, owner, objects) + 1e-9)


def _highest(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """Give each value, none of which is negative, the highest of its group."""
    return values.new_zeros(groups).scatter_reduce_(0, group, values, "amax")[group]


def _is_first_best(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """Mark the highest value of each group; among equals, the first."""
    is_best = values == _highest(values, group, groups)
    earliness = torch.arange(len(values), 0, -1, device=values.device) * is_best
    return earliness == _highest(earliness, group, groups)
