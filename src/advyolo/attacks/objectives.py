"""The objectives of the baselines and the published peers. The loop raises them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, mse_loss, softplus

from advyolo.attacks.pairs import Padded, nearest_objects
from advyolo.attacks.parts import Probe
from advyolo.core.boxes import Boxes
from advyolo.core.classes import positions
from advyolo.core.overlap import overlap_of
from advyolo.detectors.base import on_device


@dataclass(frozen=True)
class DetectorLoss:
    """The loss that the detector was trained with."""

    def __call__(self, probe: Probe) -> Tensor:
        return probe.output.training_loss(probe.objects)


@dataclass(frozen=True)
class Vanish:
    """TOG (Chow et al., 2020): lower the loss against an image without objects."""

    def __call__(self, probe: Probe) -> Tensor:
        return -softplus(probe.output.candidates.logits).sum()


@dataclass(frozen=True)
class Fabricate:
    """TOG: lower the loss against an object at every candidate. The best class's score stands for objectness."""

    def __call__(self, probe: Probe) -> Tensor:
        return logsigmoid(probe.output.candidates.logits.amax(2)).sum()


@dataclass(frozen=True)
class Mislabel:
    """TOG: lower the training loss against the same boxes, each in its most likely wrong class on the clean image."""

    def __call__(self, probe: Probe) -> Tensor:
        key = (self, id(probe.source))
        if key not in probe.view.memory:
            clean = zip(*probe.clean().candidates, probe.objects, strict=True)
            probe.view.memory[key] = [self._wrong(*image) for image in clean]
        return -probe.output.training_loss(probe.view.memory[key])

    @staticmethod
    def _wrong(boxes: Tensor, logits: Tensor, objects: Boxes) -> Boxes:
        nearest = overlap_of(boxes.T[..., None], on_device(objects.xyxy.T, boxes)).iou.argmax(0)
        rivals = logits[nearest].scatter(1, on_device(objects.labels, boxes)[:, None], -torch.inf)
        return Boxes.of(objects.xyxy, rivals.argmax(1).cpu().numpy(), corners=objects.corners)


@dataclass(frozen=True)
class FeatureDistortion:
    """OSFD (Ding et al., 2024): move the backbone's features away from `k` times those of the clean image."""

    k: float = 3.0

    def __call__(self, probe: Probe) -> Tensor:
        pairs = zip(probe.output.features, probe.clean().features, strict=True)
        return torch.stack([mse_loss(now.float(), self.k * clean.float()) * len(now) for now, clean in pairs]).sum()


@dataclass(frozen=True)
class Deform:
    """Stretch the boxes of the candidates on each object away from its shape, and lower their confidence."""

    def __call__(self, probe: Probe) -> Tensor:
        boxes, logits = probe.output.candidates_near(probe.objects)
        objects = Padded.of(probe.objects, boxes)
        best = logits.amax(2)
        overlap, nearest = nearest_objects(boxes, objects)
        found, true = ((xyxy[..., 2:] - xyxy[..., :2]).clamp(min=1e-3) for xyxy in (boxes, objects.at(nearest)[0]))
        deformation = (found / true).log().abs().clamp(max=1).sum(2) * best.detach().sigmoid()
        return ((overlap > 0.3) * (deformation - softplus(best))).sum()


@dataclass(frozen=True)
class HideChosen:
    """Hide the chosen objects, and keep the others detected.

    An object is chosen by the name of its class, or by its place, from 0, among its image's labels.
    """

    classes: tuple[str, ...] = ()
    objects: tuple[int, ...] = ()

    def __call__(self, probe: Probe) -> Tensor:
        wanted = np.flatnonzero(positions(probe.names, self.classes) >= 0)
        kept = [
            objects[~np.isin(objects.labels, wanted) & ~np.isin(np.arange(len(objects)), self.objects)]
            for objects in probe.objects
        ]
        return -probe.output.training_loss(kept)
