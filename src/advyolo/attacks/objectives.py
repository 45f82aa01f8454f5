"""The objectives of the baselines and the published peers. The loop raises them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, mse_loss, softplus

from advyolo.attacks.pairs import Assignment
from advyolo.attacks.parts import Probe
from advyolo.core.boxes import Boxes
from advyolo.core.classes import positions
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device


@dataclass(frozen=True)
class DetectorLoss:
    """Raise the loss that the detector was trained with."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return the training loss against the true objects."""
        return probe.output.training_loss(probe.objects)


@dataclass(frozen=True)
class Vanish:
    """TOG (Chow et al., 2020): make the detector see no object anywhere."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return minus the class loss against an image without objects."""
        return -softplus(probe.output.candidates.logits).sum()


@dataclass(frozen=True)
class Fabricate:
    """TOG: make the detector see an object at every candidate."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return the sum of the logarithms of each candidate's best score, which stands for its objectness."""
        return logsigmoid(probe.output.candidates.logits.amax(2)).sum()


@dataclass(frozen=True)
class Mislabel:
    """TOG: make the detector see each object in the wrong class that is most likely on the clean image."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return minus the training loss against the objects with those wrong labels."""
        memory = probe.view.memory
        key = (self, id(probe.source))
        if key not in memory:
            boxes, logits = probe.clean().candidates
            memory[key] = list(map(_with_likeliest_wrong_labels, probe.objects, boxes, logits))
        return -probe.output.training_loss(memory[key])


def _with_likeliest_wrong_labels(objects: Boxes, boxes: Tensor, logits: Tensor) -> Boxes:
    """Relabel one image's objects, each by the best wrong class of the candidate that overlaps it most."""
    nearest = overlap_of(boxes.T[..., None], on_device(objects.xyxy.T, boxes)).iou.argmax(0)
    wrong_logits = logits[nearest].scatter(1, on_device(objects.labels, boxes)[:, None], -torch.inf)
    return Boxes.of(objects.xyxy, wrong_logits.argmax(1).cpu().numpy(), corners=objects.corners)


@dataclass(frozen=True)
class FeatureDistortion:
    """OSFD (Ding et al., 2024): move the backbone's features away from `k` times those of the clean image."""

    k: float = 3.0

    def __call__(self, probe: Probe) -> Tensor:
        """Return that mean squared distance, summed over the stages and the images."""
        distances = []
        for attacked, clean in zip(probe.output.features, probe.clean().features, strict=True):
            distances.append(mse_loss(attacked.float(), self.k * clean.float()) * len(attacked))
        return torch.stack(distances).sum()


@dataclass(frozen=True)
class Deform:
    """Stretch the boxes of the candidates on each object away from its shape, and lower their confidence."""

    def __call__(self, probe: Probe) -> Tensor:
        """Return how far those boxes' sides are off, less their class loss against the background."""
        boxes, logits = probe.output.candidates_near(probe.objects)
        best_logits = logits.amax(2)
        assigned = Assignment.of(boxes, probe.objects)
        misfit = (_sides(boxes) / _sides(assigned.xyxy)).log().abs().clamp(max=1).sum(2)
        deformation = misfit * best_logits.detach().sigmoid()
        on_object = assigned.iou > 0.3
        return (on_object * (deformation - softplus(best_logits))).sum()


def _sides(xyxy: Tensor) -> Tensor:
    return (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=1e-3)


@dataclass(frozen=True)
class HideChosen:
    """Hide the chosen objects, and keep the others detected.

    An object is chosen by the name of its class, or by its place, from 0, among its image's labels.
    """

    classes: tuple[str, ...] = ()
    objects: tuple[int, ...] = ()

    def __call__(self, probe: Probe) -> Tensor:
        """Return minus the training loss against the objects that are not chosen."""
        chosen_labels = np.flatnonzero(positions(probe.names, self.classes) >= 0)
        others = []
        for objects in probe.objects:
            is_chosen = np.isin(objects.labels, chosen_labels) | np.isin(np.arange(len(objects)), self.objects)
            others.append(objects[~is_chosen])
        return -probe.output.training_loss(others)
