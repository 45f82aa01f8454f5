"""The original YOLOv5 head, with anchors and objectness, and its training loss."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from advyolo.core.boxes import Boxes
from advyolo.networks.upstream import bbox_iou

STRIDES = (8, 16, 32)
ANCHORS = (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)))
_OBJECTNESS_WEIGHTS = (4.0, 1.0, 0.4)  # for each level
_BOX_WEIGHT = 0.05
_CLASS_WEIGHT = 0.5  # for 80 classes, and in proportion for others
_LARGEST_RATIO = 4.0  # between a side of an object and that of an anchor which it is given to
_NEIGHBOURS = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5), (-0.5, 0.0), (0.0, -0.5))  # in cells


class _Matches(NamedTuple):
    """The predictions on one level that should find an object, with a row for each. Lengths are in cells."""

    image: Tensor
    anchor: Tensor
    row: Tensor
    column: Tensor
    anchor_sides: Tensor
    label: Tensor
    box: Tensor  # the object's centre from the cell's corner, and its sides


class AnchoredHead(nn.Module):
    """Gives each level as [B, anchor, row, column, (x, y, w, h, objectness, classes...)] logits."""

    anchors: Tensor

    def __init__(self, classes: int, channels: list[int]) -> None:
        super().__init__()
        self.nc = classes
        self.register_buffer("anchors", torch.tensor(ANCHORS, dtype=torch.float32))
        convolutions = [nn.Conv2d(width, 3 * (5 + classes), 1) for width in channels]
        for convolution, stride in zip(convolutions, STRIDES, strict=True):
            assert convolution.bias is not None
            bias = convolution.bias.data.view(3, -1)
            bias[:, 4] += math.log(8 / (640 / stride) ** 2)  # about 8 objects an image
            bias[:, 5:] += math.log(0.6 / max(classes - 1, 1))
        self.m = nn.ModuleList(convolutions)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Return the logits of each level."""
        maps = [convolution(x) for convolution, x in zip(self.m, features, strict=True)]
        return [x.unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2) for x in maps]

    def decode(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return corner boxes [B, A, 4] in pixels, and the logits [B, A, C] of objectness times class probability."""
        boxes = []
        logits = []
        for level, anchors, stride in zip(levels, self.anchors.float(), STRIDES, strict=True):
            rows = torch.arange(level.shape[2], device=level.device)
            columns = torch.arange(level.shape[3], device=level.device)
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
            offsets, sides = _offsets_and_sides(level, anchors[:, None, None])
            centres = (cells + offsets) * stride
            boxes.append(torch.cat([centres - sides / 2, centres + sides / 2], -1).flatten(1, 3))
            logits.append(_logit_of_product(level[..., 4:5], level[..., 5:]).flatten(1, 3))
        return torch.cat(boxes, 1), torch.cat(logits, 1)

    def loss(self, levels: Sequence[Tensor], objects: Sequence[Boxes]) -> Tensor:
        """Return the CIoU, class and objectness terms, summed over the levels and times the number of images."""
        device = levels[0].device
        total = torch.zeros((), device=device)
        for level, anchors, stride, weight in zip(levels, ANCHORS, STRIDES, _OBJECTNESS_WEIGHTS, strict=True):
            rows, columns = level.shape[2:4]
            # Matched on the host, which then need not wait for the device to learn how many matches there are.
            on_host = _match(objects, torch.tensor(anchors), stride, rows, columns)
            matches = _Matches(*(part.to(device, non_blocking=device.type == "cuda") for part in on_host))
            places = matches.image, matches.anchor, matches.row, matches.column
            wanted_objectness = torch.zeros_like(level[..., 4])
            if len(matches.box):
                predicted = level[places]
                boxes = torch.cat(_offsets_and_sides(predicted, matches.anchor_sides), 1)
                ciou = bbox_iou(boxes, matches.box, CIoU=True).squeeze(1)
                wanted_objectness[places] = ciou.detach().clamp(0)
                class_loss = binary_cross_entropy_with_logits(predicted[:, 5:], one_hot(matches.label, self.nc).float())
                total = total + _BOX_WEIGHT * (1 - ciou).mean() + _CLASS_WEIGHT * self.nc / 80 * class_loss
            # YOLOv5 scales this mean by the input's area over 640², so that crops of any size weigh it alike.
            area = rows * columns * (stride / 640) ** 2
            total = total + weight * area * binary_cross_entropy_with_logits(level[..., 4], wanted_objectness)
        return total * len(levels[0])


def _match(objects: Sequence[Boxes], anchors: Tensor, stride: int, rows: int, columns: int) -> _Matches:
    """Give each image's objects to every anchor of a like shape, in the three cells nearest to their centres."""
    joined = Boxes.joined(objects)
    images = torch.arange(len(objects)).repeat_interleave(torch.tensor([len(boxes) for boxes in objects]))
    anchor_sides = anchors / stride
    sides = torch.from_numpy(joined.sides) / stride
    centres = torch.from_numpy(joined.xyxy[:, :2]) / stride + sides / 2

    ratios = sides[:, None] / anchor_sides
    is_alike = torch.maximum(ratios, 1 / ratios).amax(2) < _LARGEST_RATIO  # [object, anchor]

    cells = (centres[:, None] + torch.tensor(_NEIGHBOURS)).floor().long()
    is_usable = ((cells >= 0) & (cells < torch.tensor([columns, rows]))).all(2)  # [object, neighbour]
    is_usable[:, 1:] &= (cells[:, 1:] != cells[:, :1]).any(2)  # the centre's own cell counts once

    index, anchor, neighbour = (is_alike[:, :, None] & is_usable[:, None]).nonzero(as_tuple=True)
    cell = cells[index, neighbour]
    return _Matches(
        image=images[index],
        anchor=anchor,
        row=cell[:, 1],
        column=cell[:, 0],
        anchor_sides=anchor_sides[anchor],
        label=torch.from_numpy(joined.labels)[index],
        box=torch.cat([centres[index] - cell, sides[index]], 1),
    )


def _offsets_and_sides(logits: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Decode each box's centre, in cells from its cell's corner, and its sides, in the unit of the anchors."""
    doubled = 2 * logits[..., :4].sigmoid()
    return doubled[..., :2] - 0.5, doubled[..., 2:] ** 2 * anchors


def _logit_of_product(first: Tensor, second: Tensor) -> Tensor:
    """Return the logit of the product of two probabilities, from their logits, without rounding to 0 or 1."""
    return -torch.logaddexp(torch.logaddexp(-first, -second), -first - second)
