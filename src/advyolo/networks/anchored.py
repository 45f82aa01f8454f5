"""The original YOLOv5 head, with anchors and objectness, and its training loss."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from advyolo.core.boxes import Boxes
from advyolo.networks.upstream import bbox_iou

STRIDES = (8, 16, 32)
ANCHORS = (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)))
_OBJECTNESS_BALANCE = (4.0, 1.0, 0.4)
_LARGEST_RATIO = 4.0
_NEIGHBOURS = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5), (-0.5, 0.0), (0.0, -0.5))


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
        return [m(x).unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2) for m, x in zip(self.m, features, strict=True)]

    def decode(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Corner boxes [B, A, 4] in pixels, and the logits [B, A, C] of objectness times class probability."""
        boxes = []
        logits = []
        for level, anchors, stride in zip(levels, self.anchors.float(), STRIDES, strict=True):
            rows, columns = (torch.arange(count, device=level.device) for count in level.shape[2:4])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
            offsets, sides = _offsets_and_sides(level, anchors[:, None, None])
            centres = (cells + offsets) * stride
            boxes.append(torch.cat([centres - sides / 2, centres + sides / 2], -1).flatten(1, 3))
            objectness = level[..., 4:5]
            classes = level[..., 5:]
            logits.append(-torch.logaddexp(torch.logaddexp(-objectness, -classes), -objectness - classes).flatten(1, 3))
        return torch.cat(boxes, 1), torch.cat(logits, 1)

    def loss(self, levels: Sequence[Tensor], objects: Sequence[Boxes]) -> Tensor:
        """CIoU, objectness and class terms. An object goes to each anchor of like shape, in its three nearest cells."""
        device = levels[0].device
        every = Boxes.joined(objects)
        owners = torch.arange(len(objects)).repeat_interleave(torch.tensor([len(boxes) for boxes in objects]))
        total = torch.zeros((), device=device)
        for level, pixels, stride, balance in zip(levels, ANCHORS, STRIDES, _OBJECTNESS_BALANCE, strict=True):
            # Matched on the host, which then need not wait for the device to learn how many matches there are.
            anchors = torch.tensor(pixels) / stride
            grid = torch.tensor([level.shape[3], level.shape[2]])
            sides = torch.from_numpy(every.sides) / stride
            centres = torch.from_numpy(every.xyxy[:, :2]) / stride + sides / 2
            ratios = sides[:, None] / anchors
            alike = torch.maximum(ratios, 1 / ratios).amax(2) < _LARGEST_RATIO
            cells = (centres[:, None] + torch.tensor(_NEIGHBOURS)).floor().long()
            usable = ((cells >= 0) & (cells < grid)).all(2)
            usable[:, 1:] &= (cells[:, 1:] != cells[:, :1]).any(2)
            box, anchor, neighbour = (alike[:, :, None] & usable[:, None]).nonzero(as_tuple=True)
            cell = cells[box, neighbour]
            labels = one_hot(torch.from_numpy(every.labels)[box], self.nc).float()
            matches = owners[box], anchor, cell[:, 1], cell[:, 0], anchors[anchor], labels
            *place, anchors, labels, truth = (
                each.to(device, non_blocking=True)
                for each in (*matches, torch.cat([centres[box] - cell, sides[box]], 1))
            )
            objectness = torch.zeros_like(level[..., 4])
            if len(box):
                chosen = level[tuple(place)]
                ciou = bbox_iou(torch.cat(_offsets_and_sides(chosen, anchors), 1), truth, CIoU=True).squeeze(1)
                objectness[tuple(place)] = ciou.detach().clamp(0)
                wrong_class = binary_cross_entropy_with_logits(chosen[:, 5:], labels)
                total = total + 0.05 * (1 - ciou).mean() + 0.5 * self.nc / 80 * wrong_class
            # Upstream scales this mean by the input's area over 640², so that crops of any size weigh it alike.
            area = level.shape[2] * level.shape[3] * (stride / 640) ** 2
            total = total + balance * area * binary_cross_entropy_with_logits(level[..., 4], objectness)
        return total * len(levels[0])


def _offsets_and_sides(logits: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    doubled = 2 * logits[..., :4].sigmoid()
    return doubled[..., :2] - 0.5, doubled[..., 2:] ** 2 * anchors
