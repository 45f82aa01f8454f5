"""What became of each object, and which detections are invented, at an operating confidence."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from advyolo.core.boxes import OBJECT, Array, Boxes, overlaps
from advyolo.core.errors import require
from advyolo.metrics.matching import outside_ignored_regions, touching_groups

OBJECT_OUTCOMES = ("found", "mislabelled", "displaced", "missed", "invented")
OUTCOMES = (*OBJECT_OUTCOMES, "empty_images", "false_alarms")
_MATCH_IOU = 0.5
_NEAR_IOU = 0.1


class ObjectOutcomes(NamedTuple):
    """The confident detections, each with its outcome or `extra`, and the objects that none of them serves."""

    detections: Boxes
    outcomes: Array
    missed: Boxes
    is_empty: bool


def object_outcomes(found: Boxes, truth: Boxes, confidence: float, oriented: bool = False) -> ObjectOutcomes:
    """Decide what became of each object of one image.

    It is found, mislabelled (right box, wrong class), displaced (right class, IoU 0.1 to 0.5) or missed. A detection
    serves one object at most. One that overlaps no label is invented, and one that overlaps but serves none is extra.
    """
    found, truth = outside_ignored_regions(found[found.scores >= confidence], truth)
    outcome_of = np.full(len(found), "invented", object)
    unserved = truth.kinds == OBJECT
    for rows, columns in touching_groups(found, truth, _NEAR_IOU):
        iou = overlaps(found[rows], truth[columns], oriented)
        outcome_of[rows[iou.max(1) >= _NEAR_IOU]] = "extra"
        same_class = found.labels[rows, None] == truth.labels[columns]
        pairs_by_outcome = {
            "found": same_class & (iou >= _MATCH_IOU),
            "mislabelled": ~same_class & (iou >= _MATCH_IOU),
            "displaced": same_class & (iou >= _NEAR_IOU),
        }
        for outcome, pairs in pairs_by_outcome.items():
            for row in np.flatnonzero(pairs.any(1)):
                candidates = pairs[row] & unserved[columns]
                if outcome_of[rows[row]] == "extra" and candidates.any():
                    outcome_of[rows[row]] = outcome
                    closest = np.where(candidates, iou[row], 0).argmax()
                    unserved[columns[closest]] = False
    return ObjectOutcomes(found, outcome_of, truth[unserved], is_empty=not len(truth))


def check_confidence(confidence: float) -> None:
    """Refuse an operating confidence that no detector could have."""
    require(0 < confidence < 1, "--confidence should be between 0 and 1")


def outcomes(found: Boxes, truth: Boxes, confidence: float, oriented: bool = False) -> Counter[str]:
    """Count the `OUTCOMES` of one image. Here `false_alarms` counts only the detections on an image without labels."""
    result = object_outcomes(found, truth, confidence, oriented)
    counts = Counter(result.outcomes[result.outcomes != "extra"].tolist(), missed=len(result.missed))
    if result.is_empty:
        counts.update(empty_images=1, false_alarms=len(result.detections))
    return counts
