"""The paper's dense bounding box loss, over every candidate before NMS."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from advyolo.attacks.pairs import Assignment, Padded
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
        """Return the loss, summed over the images."""
        boxes, logits = probe.output.candidates
        ciou, assigned = summed_ciou(boxes, Padded.of(probe.objects, boxes))
        is_labelled = assigned.iou > self.label_iou
        one_hot = torch.zeros_like(logits).scatter_(2, assigned.labels, is_labelled.float()[..., None])
        class_loss = binary_cross_entropy_with_logits(logits, one_hot, reduction="sum")
        return self.class_weight * class_loss + self.box_weight * (len(boxes) - ciou)


def summed_ciou(boxes: Tensor, objects: Padded) -> tuple[Tensor, Assignment]:
    """Return the CIoU summed over all pairs of a candidate and an object, and which object each overlaps most.

    Each slice of pairs is differentiated at once and then freed, so memory does not grow with the objects.
    """
    sums = []
    gradients = []
    best = []
    for part in objects.slices(boxes):
        with torch.enable_grad():
            ciou, iou = ciou_of(part.requires_grad_(), objects.columns)
            part_sum = (ciou.sum(2) * objects.real).sum()
            (gradient,) = torch.autograd.grad(part_sum, part)
        gradients.append(gradient[:, :, 0].permute(1, 2, 0))
        sums.append(part_sum.detach())  # a kept graph's many small nodes would fragment the heap
        best.append(iou.detach().max(1))
    # This term is zero, but has the gradient that was found above.
    gradient_carrier = ((boxes - boxes.detach()) * torch.cat(gradients, 1)).sum()
    return torch.stack(sums).sum() + gradient_carrier, Assignment.joined(objects, best)
