"""What became of each object, and which detections are invented, at an operating confidence."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from advyolo.core.boxes import OBJECT, Array, Boxes, overlaps
from advyolo.core.errors import require
from advyolo.metrics.matching import outside_ignored_regions, touching_groups

CONFIDENCE = 0.25
OBJECT_OUTCOMES = ("found", "mislabelled", "displaced", "missed", "invented")
OUTCOMES = (*OBJECT_OUTCOMES, "empty_images", "false_alarms")
_MATCH = 0.5
_NEAR = 0.1


class ObjectOutcomes(NamedTuple):
    """The confident detections, each with its outcome or `extra`, and the objects that none of them serves."""

    detections: Boxes
    outcomes: Array
    missed: Boxes
    is_empty: bool


def object_outcomes(found: Boxes, truth: Boxes, confidence: float, oriented: bool = False) -> ObjectOutcomes:
    """Each object is found, mislabelled (right box, wrong class), displaced (right class, IoU 0.1 to 0.5) or missed.

    A detection serves one object. One that overlaps no label is invented.
    """
    found, truth = outside_ignored_regions(found[found.scores >= confidence], truth)
    named = np.full(len(found), "invented", object)
    missed = truth.kinds == OBJECT
    for rows, members in touching_groups(found, truth, _NEAR):
        table = overlaps(found[rows], truth[members], oriented)
        named[rows[table.max(1) >= _NEAR]] = "extra"
        same = found.labels[rows, None] == truth.labels[members]
        rules = {
            "found": same & (table >= _MATCH),
            "mislabelled": ~same & (table >= _MATCH),
            "displaced": same & (table >= _NEAR),
        }
        for outcome, fits in rules.items():
            for row in np.flatnonzero(fits.any(1)):
                if named[rows[row]] == "extra" and (options := fits[row] & missed[members]).any():
                    named[rows[row]] = outcome
                    missed[members[(table[row] * options).argmax()]] = False
    return ObjectOutcomes(found, named, truth[missed], not len(truth))


def check_confidence(confidence: float) -> None:
    require(0 < confidence < 1, "--confidence should be between 0 and 1")


def outcomes(found: Boxes, truth: Boxes, confidence: float, oriented: bool = False) -> Counter[str]:
    """On an empty image, what is invented is also a false alarm."""
    result = object_outcomes(found, truth, confidence, oriented)
    counts = Counter(result.outcomes[result.outcomes != "extra"].tolist(), missed=len(result.missed))
    if result.is_empty:
        counts.update(empty_images=1, false_alarms=len(result.detections))
    return counts
