"""What a model must offer: a `Detector` predicts, and its `Source` also differentiates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.core.overlap import ciou_of, overlap_of
from advyolo.core.pixels import Tile

LUMA = (0.299, 0.587, 0.114)  # how OpenCV, and so Ultralytics, makes a grey image
NEVER_DETECTED = -30.0  # a logit

# YOLOv8's loss: how many candidates an object claims, and the weights of the two terms.
_CLAIMED = 10
_CLASS_WEIGHT = 0.5
_BOX_WEIGHT = 7.5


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
    def candidates(self) -> Candidates:
        """Every box that the network proposes, before NMS."""

    def candidates_near(self, objects: Sequence[Boxes]) -> Candidates:
        """Return the candidates, where a box that is predicted far from every object may be left empty for speed."""
        return self.candidates

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Return the loss against each image's objects, summed over the images. `link` says which classes are one.

        This default serves models that have no loss at inference.
        """
        total = torch.zeros((), device=self.candidates.boxes.device)
        for boxes, logits, truth in zip(*self.candidates, objects, strict=True):
            total = total + _loss_on_candidates(boxes, link.pooled(logits) if link else logits, truth)
        return total


def _loss_on_candidates(boxes: Tensor, logits: Tensor, objects: Boxes) -> Tensor:
    """Compute YOLOv8's class and box terms for one image. Each object claims its best candidates."""
    corners = on_device(objects.xyxy.T, boxes)[:, None]
    labels = on_device(objects.labels, boxes)
    ious = overlap_of(boxes.detach().T[..., None], corners).iou
    alignment = logits.detach()[:, labels].sigmoid().sqrt() * ious**6
    merits, claimed = alignment.topk(min(_CLAIMED, len(boxes)), 0)
    # An object's best candidate should score its best IoU, and the others less, in proportion.
    target_scores = merits * ious.gather(0, claimed).amax(0) / (merits[0] + 1e-30)
    class_loss = softplus(logits).sum() - (target_scores * logits[claimed, labels]).sum()
    box_loss = (target_scores * (1 - ciou_of(boxes.T[:, claimed], corners)[0])).sum()
    return (_CLASS_WEIGHT * class_loss + _BOX_WEIGHT * box_loss) / target_scores.sum().clamp(min=1)


@dataclass
class Merged(Output):
    """The pass of a model that has several classes for one of the data's."""

    inner: Output
    link: ClassLink

    @property
    def features(self) -> list[Tensor]:
        """The model's own features."""
        return self.inner.features

    @property
    def candidates(self) -> Candidates:
        """The model's candidates, with the best logit of each merged group in its first class."""
        return Candidates(self.inner.candidates.boxes, self.link.pooled(self.inner.candidates.logits))

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Return the model's loss with its classes merged."""
        return self.inner.training_loss(objects, self.link)


class Source(ABC):
    """A frozen network that maps images [B, 3, H, W], in grey levels from 0 to 255, to an `Output`.

    It takes them at the scale given, and pads them to a multiple of `stride` itself. One that `resizes` also scales
    them, exactly as its detector's `predict` does, so give it the stored pixels. `imgsz` is the side of a square that
    the detector sees unscaled.
    """

    imgsz: int
    stride: int = 1
    resizes: bool = False
    device: torch.device
    dtype: torch.dtype = torch.float32

    def preprocess(self, images: Tensor) -> Tensor:
        """Apply what happens to the stored pixels before anything else. An attack's views come after it."""
        return images

    def within(self, scene: Size, tile: Tile) -> "Source":
        """Return the source for one tile of a large scene. Most treat a tile as an image like any other."""
        return self

    @abstractmethod
    def __call__(self, images: Tensor) -> Output:
        """Prepare a pass over a batch."""


@dataclass(kw_only=True, eq=False)
class Detector(ABC):
    """A model that finds objects of the classes `names`.

    It sees an image with a long side of `imgsz`, or smaller if the short side would then be over `short_side`. One that
    `takes_full_size` is given images as they are, and scales or slices them itself.
    """

    names: tuple[str, ...]
    imgsz: int
    short_side: int | None = None
    takes_full_size: bool = False
    oriented: bool = False
    single_class: bool = False  # trained only to tell objects from background, whatever its names say
    parameters: int | None = None
    trained_on: frozenset[str] = frozenset()  # hashes of its training images, where they are known
    base: str | None = None  # the pretrained file that it began from, where that is known
    scored_on: str | None = None  # the device that it predicts on, if that is not the one that was asked for
    no_gradients: str = "it gives only its detections"  # completes "It has no gradients: ...", once `source` gave None

    @property
    def tile_side(self) -> int:
        """The side of a square that it sees unscaled."""
        return min(self.imgsz, self.short_side or self.imgsz)

    def description(self) -> dict[str, Any]:
        """Return the fields that every detector has, for one that wraps it."""
        return {field.name: getattr(self, field.name) for field in fields(Detector)}

    @abstractmethod
    def predict(self, images: Sequence[Array], max_detections: int = 300, /) -> list[Boxes]:
        """Detect objects in each RGB image [H, W, 3] of uint8. Boxes are in its own pixels, the best first."""

    def source(self, dtype: torch.dtype) -> Source | None:
        """Return the differentiable side of this detector, if it has one. `dtype` is a wish that it may decline."""
        return None

    def resized(self, imgsz: int) -> "Detector":
        """Return this detector at another input size, if it can take one."""
        return self


def class_names(given: Sequence[str] | Mapping[int, str]) -> tuple[str, ...]:
    """Check the class names that a user gave, as a list or, as Ultralytics keeps them, by their numbers."""
    require(len(given) and not isinstance(given, str), f"names should be a list of class names, not {given!r}")
    if isinstance(given, Mapping):
        by_number = {int(number): name for number, name in given.items()}
        return tuple(str(by_number.get(number, "")) for number in range(max(by_number) + 1))
    return tuple(map(str, given))


def size_of_batch(images: Tensor) -> Size:
    """Return the width and height of images [B, C, H, W]."""
    return images.shape[3], images.shape[2]


def on_device(array: Array, like: Tensor) -> Tensor:
    """Copy an array to the device that `like` is on."""
    return _sent(np.ascontiguousarray(array), like.device)


def by_channel(values: Sequence[float], like: Tensor) -> Tensor:
    """Make one value for each channel into a tensor [C, 1, 1] on the device that `like` is on."""
    return on_device(np.array(values, np.float32), like).view(-1, 1, 1)


def as_batch(images: Sequence[Array], device: torch.device) -> Tensor:
    """Stack images of one size as [B, 3, H, W] grey levels, with the channels last in memory."""
    return _sent(np.stack(images), torch.device(device)).permute(0, 3, 1, 2).float()


def _sent(array: Array, device: torch.device) -> Tensor:
    # Only CUDA has taken its own copy when the call returns. Elsewhere, the array could be freed before it is read.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def stretched(boxes: Tensor, across: float, down: float) -> Tensor:
    """Scale corners [..., 4] along each axis, without a constant that would have to travel to the device."""
    factors = across, down, across, down
    return torch.stack([boxes[..., index] * factor for index, factor in enumerate(factors)], -1)


def against_background(logits: Tensor, background: int) -> Tensor:
    """Turn softmax logits into each class's log-odds against the background, which itself is never a detection."""
    odds = logits - logits[..., [background]]
    return odds.index_fill(-1, torch.tensor([background], device=logits.device), NEVER_DETECTED)
