"""What a model must offer: a `Detector` predicts, and its `Source` also differentiates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink
from advyolo.core.overlap import ciou_of, overlap_of

LUMA = (0.299, 0.587, 0.114)  # how OpenCV, and so Ultralytics, makes a grey image


class Candidates(NamedTuple):
    """Every box before NMS, in float32: corners [B, A, 4] in the input's pixels, and class logits [B, A, C]."""

    boxes: Tensor
    logits: Tensor


class Output(ABC):
    """One pass of a source over a batch. Each part is computed when first asked for, so features skip the head."""

    @property
    @abstractmethod
    def features(self) -> list[Tensor]:
        """The backbone's last stages, finest first."""

    @property
    @abstractmethod
    def candidates(self) -> Candidates: ...

    def candidates_near(self, objects: Sequence[Boxes]) -> Candidates:
        """As `candidates`, but a box that is predicted far from every object may be left empty, which is faster."""
        return self.candidates

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Summed over the images. This one serves models that have no loss at inference.

        It is YOLOv8's as far as candidates allow: each object claims its best ten, by score and overlap.
        """
        total = torch.zeros((), device=self.candidates.boxes.device)
        for boxes, logits, truth in zip(*self.candidates, objects, strict=True):
            logits = link.pooled(logits) if link else logits
            corners = on_device(truth.xyxy.T, boxes)[:, None]
            classes = on_device(truth.labels, boxes)
            overlaps = overlap_of(boxes.detach().T[..., None], corners).iou
            merits, claimed = (logits.detach()[:, classes].sigmoid().sqrt() * overlaps**6).topk(min(10, len(boxes)), 0)
            targets = merits * overlaps.gather(0, claimed).amax(0) / (merits[0] + 1e-30)
            misfit = 1 - ciou_of(boxes.T[:, claimed], corners)[0]
            loss = 0.5 * softplus(logits).sum() + (targets * (7.5 * misfit - 0.5 * logits[claimed, classes])).sum()
            total = total + loss / targets.sum().clamp(min=1)
        return total


@dataclass
class Merged(Output):
    """The pass of a model that has several classes for one of the data's."""

    inner: Output
    link: ClassLink

    @property
    def features(self) -> list[Tensor]:
        return self.inner.features

    @property
    def candidates(self) -> Candidates:
        return Candidates(self.inner.candidates.boxes, self.link.pooled(self.inner.candidates.logits))

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        return self.inner.training_loss(objects, self.link)


class Source(ABC):
    """A frozen network that maps images [B, 3, H, W], in grey levels from 0 to 255, to an `Output`.

    It takes them at the scale given, and pads them to a multiple of `stride` itself. One that `resizes` does that
    too, exactly as its detector's `predict` does, so give it the stored pixels. `imgsz` is the side of a square that
    the detector sees unscaled.
    """

    imgsz: int
    stride: int = 1
    resizes: bool = False
    device: torch.device
    dtype: torch.dtype = torch.float32

    def preprocess(self, images: Tensor) -> Tensor:
        """What happens to the stored pixels before anything else; an attack's views come after it."""
        return images

    @abstractmethod
    def __call__(self, images: Tensor) -> Output: ...


@dataclass(kw_only=True, eq=False)
class Detector(ABC):
    """It sees an image with a long side of `imgsz`, or smaller if the short side would then be over `short_side`.

    Where they are known, `trained_on` holds hashes of images, and `base` names the pretrained file that it began from.
    Once `source` has given None, `no_gradients` completes "It has no gradients: ...".
    """

    names: tuple[str, ...]
    imgsz: int
    short_side: int | None = None
    oriented: bool = False
    parameters: int | None = None
    trained_on: frozenset[str] = frozenset()
    base: str | None = None
    no_gradients: str = "it gives only its detections"
    takes_full_size: bool = False

    @property
    def tile_side(self) -> int:
        """The side of a square that it sees unscaled."""
        return min(self.imgsz, self.short_side or self.imgsz)

    @abstractmethod
    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        """Up to `most` detections on each RGB image [H, W, 3] of uint8, in its own pixels, best first."""

    def source(self, dtype: torch.dtype) -> Source | None:
        """The differentiable side of this detector, if it has one. `dtype` is a wish that it may decline."""
        return None

    def resized(self, imgsz: int) -> "Detector":
        """At another input size, if it can take one."""
        return self


def size_of_batch(images: Tensor) -> Size:
    return images.shape[3], images.shape[2]


def on_device(array: Array, like: Tensor) -> Tensor:
    """A host array beside `like`, without making the host wait for the device."""
    return torch.from_numpy(np.ascontiguousarray(array)).to(like.device, non_blocking=True)


def by_channel(values: Sequence[float], like: Tensor) -> Tensor:
    return on_device(np.array(values, np.float32), like).view(-1, 1, 1)


def as_batch(images: Sequence[Array], device: torch.device) -> Tensor:
    """Images of one size as [B, 3, H, W] grey levels, channels last."""
    return torch.from_numpy(np.stack(images)).to(device, non_blocking=True).permute(0, 3, 1, 2).float()


def stretched(boxes: Tensor, across: float, down: float) -> Tensor:
    """Corners [..., 4] scaled along each axis, without a constant that would have to travel to the device."""
    return torch.stack([boxes[..., index] * (across, down)[index % 2] for index in range(4)], -1)


def against_background(logits: Tensor, background: int) -> Tensor:
    """Softmax logits as each class's log-odds against the background, which itself is never a detection."""
    odds = logits - logits[..., [background]]
    return odds.index_fill(-1, torch.tensor([background], device=logits.device), -30.0)
