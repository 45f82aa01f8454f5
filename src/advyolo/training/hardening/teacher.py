"""The original detector as a teacher: what it gives on a clean crop is what its student should give on a changed one.

That is a target at every cell, where labels give a few, so a short training learns more from it. It also keeps what
the original knew, including classes that the data does not label.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from advyolo.networks.loss import Predictions

_BRANCH_SHARES = {"one2many": 0.8, "one2one": 0.2}  # of an NMS-free head, as in its own loss
_CLASS_GAIN = 0.5
_BINS_GAIN = 3.0
_DISTANCE_GAIN = 6.0
_ANGLE_GAIN = 3.0
_FEATURE_GAIN = 10.0


def imitation_loss(student: Any, teacher: Any) -> Tensor:
    """Measure how far the raw output of a student's head is from its teacher's, on the scale of the training loss."""
    if "scores" in student:
        return len(student["scores"]) * (_head_loss(student, teacher) + _feature_loss(student, teacher))
    heads = sum(share * _head_loss(student[name], teacher[name]) for name, share in _BRANCH_SHARES.items())
    return len(student["one2many"]["scores"]) * (heads + _feature_loss(student["one2many"], teacher["one2many"]))


def _head_loss(student: Predictions, teacher: Predictions) -> Tensor:
    """Compare the scores at every cell, and the boxes as far as the teacher sees an object there."""
    scores = teacher["scores"].float().sigmoid()
    classes = binary_cross_entropy_with_logits(student["scores"].float(), scores, reduction="sum")
    boxes = _box_errors(student["boxes"].float(), teacher["boxes"].float())
    if "angle" in student:
        boxes = boxes + _ANGLE_GAIN * (student["angle"].float() - teacher["angle"].float()).sin().abs()[:, 0]
    confidence = scores.amax(1)
    return (_CLASS_GAIN * classes + (confidence * boxes).sum()) / confidence.sum().clamp(min=1)


def _box_errors(student: Tensor, teacher: Tensor) -> Tensor:
    """Compare each cell's distances to the four sides of its box, [B, 4 × bins, cells], and give [B, cells]."""
    if student.shape[1] == 4:
        size = teacher.mean(1).clamp(min=0.5)
        return _DISTANCE_GAIN * (student - teacher).abs().mean(1) / size
    wanted = teacher.unflatten(1, (4, -1)).softmax(2)
    given = student.unflatten(1, (4, -1)).log_softmax(2)
    return -_BINS_GAIN * (wanted * given).sum(2).mean(1)


def _feature_loss(student: Predictions, teacher: Predictions) -> Tensor:
    """Compare the maps that enter the head, each relative to the teacher's own size."""
    errors = []
    for given, wanted in zip(student["feats"], teacher["feats"], strict=True):
        error = (given.float() - wanted.float()).square().mean()
        errors.append(error / wanted.float().square().mean().clamp(min=1e-6))
    return _FEATURE_GAIN * torch.stack(errors).mean()
