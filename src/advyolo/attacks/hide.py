"""The objective of `auto-hide`, which aims at the number of objects found."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advyolo.attacks.pairs import Assignment
from advyolo.attacks.parts import Probe
from advyolo.core.overlap import overlap_of

_USUAL_THRESHOLD = -1.1  # the logit of a score of 0.25
_HIT_IOU = 0.5
_NEAR_IOU = 0.3  # a candidate that overlaps an object less is no danger
_FAR_MARGIN = -1e4
_FAINT = 1e-6


@dataclass(frozen=True)
class Hide:
    """Make objects go unfound, and spend nothing on false ones.

    A candidate finds its object if it passes both a threshold on its score and one on its IoU. Its *margin* is about
    the smaller of the two excesses, so the attack takes whichever way is shorter.
    """

    logits_per_iou: float = 10.0  # puts the two excesses on one scale
    sharpness: float = 3.0  # how far an object's best candidates take all of its weight

    def __call__(self, probe: Probe) -> Tensor:
        """Return minus the objects' best margins. An object counts for less once it is well hidden."""
        boxes, logits = probe.output.candidates_near(probe.objects)
        assigned = Assignment.of(boxes, probe.objects)
        iou = overlap_of(boxes.permute(2, 0, 1).contiguous(), assigned.xyxy.permute(2, 0, 1)).iou
        score_excess = assigned.in_right_class(logits) - _USUAL_THRESHOLD
        iou_excess = self.logits_per_iou * (iou - _HIT_IOU)
        margins = -torch.logaddexp(-score_excess, -iou_excess)  # a smooth minimum

        is_near = assigned.iou >= _NEAR_IOU
        near_margins = margins.detach().masked_fill(~is_near, _FAR_MARGIN)
        best = assigned.to_candidates(assigned.max_by_object(near_margins, floor=_FAR_MARGIN))
        claims = is_near * (self.sharpness * (near_margins - best)).exp()
        shares = claims / (assigned.to_candidates(assigned.sum_by_object(claims)) + 1e-12)
        best_margins = (shares * best.sigmoid() * margins).sum()
        # Without this faint term, an image with nothing left to hide would seem to have broken gradients.
        return -best_margins - _FAINT * logits.logsumexp((1, 2)).sum()
