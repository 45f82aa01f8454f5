"""The objective of `auto` and `auto-white-box`, which aims at mAP itself."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from advyolo.attacks.pairs import Assignment
from advyolo.attacks.parts import Probe
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import NEVER_DETECTED, on_device


@dataclass(frozen=True)
class Disrupt:
    """Hide, displace and shrink what the source finds, and fabricate objects of every class elsewhere.

    The terms are linear in the logits, so none saturates. Their weights are against 1 for hiding. With `focus`, each
    object counts by what it is still worth to the source; without, all count alike, since a target may still find what
    the source has lost.
    """

    displace: float = 12.0
    shrink: float = 1.0  # or grow, if negative
    fabricate: float = 1.5
    decoy: float = 4.0  # how much more is fabricated in a class whose objects will not hide
    on_object_iou: float = 0.4
    sharpness: float = 1.0  # how far an object's best candidates take all of its weight
    focus: bool = False

    def __call__(self, probe: Probe) -> Tensor:
        """Return the logits of false objects, less the logits and the fit of the true ones."""
        boxes, logits = probe.output.candidates_near(probe.objects)
        assigned = Assignment.of(boxes, probe.objects)
        on_object = assigned.iou > self.on_object_iou
        right_logits = assigned.in_right_class(logits)

        def object_total(values: Tensor) -> Tensor:
            return assigned.to_candidates(assigned.sum_by_object(values))

        # An object's candidates share its weight. The fit's weights keep their gradient, which helps an ill-fitting
        # candidate to take its object from a better one.
        claims = on_object * (logsigmoid(right_logits) * self.sharpness).exp()
        fit_weights = claims / (object_total(claims) + 1e-12)
        logit_weights = fit_weights.detach()
        worth = logit_weights * right_logits.detach().sigmoid()
        if self.focus:
            object_score = object_total(worth)
            thresholds_passed = 2 * (object_total(logit_weights * assigned.iou) - 0.4).clamp(min=0)
            # The slope of the score against its logit, but with a floor, so that a sure object is not spared.
            slope = object_score * (1 - object_score).clamp(min=0.2)
            fit_weights = fit_weights * object_score
            logit_weights = logit_weights * slope * thresholds_passed
            worth = worth * thresholds_passed
        detected = logit_weights * right_logits + fit_weights * self._fit(boxes, assigned.xyxy)

        # Objects that will not hide can still be outranked by false ones of their own class.
        worth_by_class = torch.zeros_like(logits[:, 0]).scatter_add_(1, assigned.labels[..., 0], worth)
        off_object_logits = right_logits.masked_fill(on_object, NEVER_DETECTED)
        false_logits = logits.scatter(2, assigned.labels, off_object_logits[..., None])
        counted = on_device(probe.counted, boxes)
        class_weights = 1 + self.decoy * worth_by_class.index_select(1, counted).sqrt()
        invented = _mean_of_nearly_detected(false_logits.index_select(2, counted), class_weights)
        object_counts = assigned.objects.real.sum(1)
        return self.fabricate * ((object_counts + 1).sqrt() * invented).sum() - detected.sum()

    def _fit(self, boxes: Tensor, truth: Tensor) -> Tensor:
        """Return for each candidate the weighted sum of its IoU with its object and the logarithm of its area."""
        corners = boxes.permute(2, 0, 1).contiguous()
        log_area = (corners[2:] - corners[:2]).clamp(min=1).log().sum(0)
        return self.displace * overlap_of(corners, truth.permute(2, 0, 1)).iou + self.shrink * log_area


def _mean_of_nearly_detected(logits: Tensor, class_weights: Tensor) -> Tensor:
    """Return each image's mean of the logits [B, A, C], weighted towards those that are nearest to being detected.

    mAP is a mean over classes, so a class whose false candidates are all faint still gets a fair share.
    """
    weights = (logits.detach() + 2).sigmoid()
    class_totals = weights.sum(1).clamp(min=1e-12)
    weights = weights * (class_weights / class_totals**0.75)[:, None]
    return (weights * logits).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1e-12)
