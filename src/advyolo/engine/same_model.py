"""Telling whether two model files hold one network."""

from dataclasses import replace

import numpy as np
import torch

from advyolo.core.boxes import overlaps
from advyolo.core.pixels import resize
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.handles import Model

_IMAGES = 2
_DETECTIONS = 10
_SCORE_TOLERANCE = 0.02
_MIN_IOU = 0.98
_MIN_AGREEMENT = 0.8


def same_network(first: Model, second: Model, dataset: Dataset, device: torch.device) -> bool:
    """Tell whether two models make the same best detections, as a re-saved, half-precision or exported copy does."""
    one = replace(first, defence=None).load(device)
    other = replace(second, defence=None).load(device)
    has_twin: list[bool] = []
    for sample in dataset.samples[:_IMAGES]:
        square = resize(sample.image.read(), (one.imgsz, one.imgsz))  # so that no padding can differ
        (ours,) = one.predict([square], _DETECTIONS)
        (theirs,) = other.predict([square], 3 * _DETECTIONS)
        ours = ours[ours.areas > 0]
        same_score = np.isclose(ours.scores[:, None], theirs.scores, rtol=_SCORE_TOLERANCE)
        same_box = overlaps(ours, theirs) > _MIN_IOU
        has_twin += [bool(row.any()) for row in same_score & same_box]
    return bool(has_twin) and float(np.mean(has_twin)) >= _MIN_AGREEMENT
