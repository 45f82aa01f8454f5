"""The paper's dense bounding box loss, over every candidate before NMS."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from advyolo.attacks.pairs import Padded, best_of
from advyolo.attacks.parts import Probe
from advyolo.core.overlap import ciou_of


@dataclass(frozen=True)
class DenseBoxes:
    """`class_weight` · BCE + `box_weight` · (1 − Σ candidates Σ objects CIoU).

    A candidate is labelled with the class of the object that it overlaps most, if that IoU is over `label_iou`, and
    as background otherwise.
    """

    class_weight: float = 1.0
    box_weight: float = 10.0
    label_iou: float = 0.5

    def __call__(self, probe: Probe) -> Tensor:
        boxes, logits = probe.output.candidates
        objects = Padded.of(probe.objects, boxes)
        ciou, overlap, nearest = summed_ciou(boxes, objects)
        labels = torch.zeros_like(logits).scatter_(
            2, objects.at(nearest)[1], (overlap > self.label_iou).float()[..., None]
        )
        wrong = binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        return self.class_weight * wrong + self.box_weight * (len(boxes) - ciou)


def summed_ciou(boxes: Tensor, objects: Padded) -> tuple[Tensor, Tensor, Tensor]:
    """The CIoU summed over all pairs, and each box's highest IoU with the index of that object.

    Each slice of pairs is differentiated at once and then freed, so memory does not grow with the objects.
    """
    values = []
    gradients = []
    best = []
    for part in objects.slices(boxes):
        with torch.enable_grad():
            ciou, iou = ciou_of(part.requires_grad_(), objects.columns)
            summed = (ciou.sum(2) * objects.real).sum()
            gradients.append(torch.autograd.grad(summed, part)[0][:, :, 0].permute(1, 2, 0))
        values.append(summed.detach())  # a kept graph's many small nodes would fragment the heap
        best.append(iou.detach().max(1))
    value = torch.stack(values).sum() + ((boxes - boxes.detach()) * torch.cat(gradients, 1)).sum()
    return value, *best_of(best)
