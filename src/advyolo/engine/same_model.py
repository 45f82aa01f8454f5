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


def same_network(first: Model, second: Model, dataset: Dataset, device: torch.device) -> bool:
    """By behaviour, so that a re-saved, half-precision or exported copy counts too."""
    one, other = (replace(model, defence=None).load(device) for model in (first, second))
    agreeing: list[bool] = []
    for sample in dataset.samples[:_IMAGES]:
        square = resize(sample.image.read(), (one.imgsz, one.imgsz))  # so that no padding can differ
        (ours,) = one.predict([square], _DETECTIONS)
        (theirs,) = other.predict([square], 3 * _DETECTIONS)
        ours = ours[ours.areas > 0]
        alike = np.isclose(ours.scores[:, None], theirs.scores, rtol=0.02) & (overlaps(ours, theirs) > 0.98)
        agreeing += [bool(row.any()) for row in alike]
    return bool(agreeing) and float(np.mean(agreeing)) >= 0.8
