"""The objective of `auto` and `auto-white-box`, which aims at mAP itself."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from advyolo.attacks.pairs import Padded, nearest_objects
from advyolo.attacks.parts import Probe
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device


@dataclass(frozen=True)
class Disrupt:
    """Hide, displace and shrink what the source finds, and fabricate objects of every class elsewhere.

    The terms are linear in the logits, so none saturates. With `focus`, each object counts by what it is still worth to
    the source; without, all count alike, since a target may still find what the source has lost.
    """

    displace: float = 12.0
    shrink: float = 1.0  # or grow, if negative
    fabricate: float = 1.5
    decoy: float = 4.0
    on_object_iou: float = 0.4
    sharpness: float = 1.0  # how far an object's best candidates take all of its weight
    focus: bool = False

    def __call__(self, probe: Probe) -> Tensor:
        boxes, logits = probe.output.candidates_near(probe.objects)
        objects = Padded.of(probe.objects, boxes)
        overlap, nearest = nearest_objects(boxes, objects)
        (truth, labels) = objects.at(nearest)
        on_object = overlap > self.on_object_iou
        right = logits.gather(2, labels)[..., 0]

        def over_object(values: Tensor) -> Tensor:
            return values.new_zeros(objects.real.shape).scatter_add(1, nearest, values).gather(1, nearest)

        # The weights have a gradient, which helps an ill-fitting candidate to take its object from a better one.
        claims = on_object * (logsigmoid(right) * self.sharpness).exp()
        confidence = right.detach().sigmoid()
        weights = claims / (over_object(claims) + 1e-12)
        hiding = weights.detach()
        worth = hiding * confidence
        if self.focus:
            found = over_object(worth)
            passed = 2 * (over_object(hiding * overlap) - 0.4).clamp(min=0)
            slope = found * (1 - found).clamp(min=0.2)  # the score's, but a sure object must not be spared
            weights = weights * found
            hiding = hiding * slope * passed
            worth = worth * passed
        detected = hiding * right + weights * self._fit(boxes, truth)
        # Objects that will not hide can still be outranked by false ones of their own class.
        surviving = torch.zeros_like(logits[:, 0]).scatter_add_(1, labels[..., 0], worth)
        elsewhere = logits.scatter(2, labels, right.masked_fill(on_object, -30)[..., None])
        counted = on_device(probe.counted, boxes)
        urgency = 1 + self.decoy * surviving.index_select(1, counted).sqrt()
        invented = _nearly_detected(elsewhere.index_select(2, counted), urgency)
        return self.fabricate * ((objects.real.sum(1) + 1).sqrt() * invented).sum() - detected.sum()

    def _fit(self, boxes: Tensor, truth: Tensor) -> Tensor:
        corners = boxes.permute(2, 0, 1).contiguous()
        log_area = (corners[2:] - corners[:2]).clamp(min=1).log().sum(0)
        return self.displace * overlap_of(corners, truth.permute(2, 0, 1)).iou + self.shrink * log_area


def _nearly_detected(logits: Tensor, shares: Tensor) -> Tensor:
    """mAP is a mean over classes, so a class whose false candidates are all faint still gets a fair share."""
    weights = (logits.detach() + 2).sigmoid()
    weights = weights * (shares / weights.sum(1).clamp(min=1e-12) ** 0.75)[:, None]
    return (weights * logits).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1e-12)
