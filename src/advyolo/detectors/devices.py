"""A user's model on another device than the run's.

The model stays where its user put it, since it may hold tensors that `to` would not move. Images travel to it instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.classes import ClassLink
from advyolo.detectors.base import Candidates, Detector, Output, Source


def reachable_from(device: torch.device, detector: Detector) -> Detector:
    """Return a detector whose gradients can be used on this device, beside those of other models."""
    source = detector.source(torch.float32)
    if source is None or _resolved(source.device) == _resolved(device):
        return detector
    description = detector.description()
    description["scored_on"] = str(source.device)
    return _Elsewhere(**description, inner=detector, bridge=_SourceElsewhere(source, device))


def _resolved(device: torch.device) -> torch.device:
    """Give `cuda` its index."""
    return torch.empty(0, device=device).device


@dataclass(kw_only=True, eq=False)
class _Elsewhere(Detector):
    inner: Detector
    bridge: Source

    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        return self.inner.predict(images, max_detections)

    def source(self, dtype: torch.dtype) -> Source:
        return self.bridge  # in float32, since `dtype` suits the run's device and may be slow on the model's


class _SourceElsewhere(Source):
    def __init__(self, inner: Source, device: torch.device) -> None:
        self._inner = inner
        self.device = device
        self.imgsz = inner.imgsz
        self.stride = inner.stride
        self.resizes = inner.resizes
        self.dtype = inner.dtype

    def preprocess(self, images: Tensor) -> Tensor:
        return self._inner.preprocess(images.to(self._inner.device)).to(self.device)

    def __call__(self, images: Tensor) -> Output:
        return _OutputElsewhere(self._inner(images.to(self._inner.device)), self.device)


@dataclass
class _OutputElsewhere(Output):
    inner: Output
    device: torch.device

    @property
    def features(self) -> list[Tensor]:
        return [stage.to(self.device) for stage in self.inner.features]

    @property
    def candidates(self) -> Candidates:
        boxes, logits = self.inner.candidates
        return Candidates(boxes.to(self.device), logits.to(self.device))

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        return self.inner.training_loss(objects, link).to(self.device)
