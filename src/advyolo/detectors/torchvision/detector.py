"""torchvision's Faster R-CNN, RetinaNet, FCOS and SSD, as detectors."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.ssd import SSD

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import require
from advyolo.core.pixels import size_of
from advyolo.detectors.base import Detector, Source, as_batch, class_names
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.suppression import MIN_SCORE, as_boxes
from advyolo.detectors.tiling import predict_tiled
from advyolo.detectors.torchvision.source import VisionSource

_KINDS = (FasterRCNN, RetinaNet, FCOS, SSD)
_MAX_DETECTIONS = 1000
# For a model that does not resize: its nominal input size, and the longest side that it is given in one piece.
_NOMINAL_IMGSZ = 512
_MAX_WHOLE_SIDE = 2048


def from_torchvision(model: Any, names: Sequence[str], name: str = "torchvision") -> "VisionDetector":
    """Make a detector from a copy of a torchvision detection model, or of the one in a Lightning task's `model`.

    `names` lists its outputs. The background, which comes first, may be left out.
    """
    model = model if isinstance(model, _KINDS) else getattr(model, "model", model)
    require(
        isinstance(model, _KINDS),
        f"from_torchvision takes a Faster R-CNN, RetinaNet, FCOS or SSD, not a {type(model).__name__}",
    )
    model = copy.deepcopy(model).eval().requires_grad_(False)
    mend_norms(model)
    limits = model.roi_heads if isinstance(model, FasterRCNN) else model
    limits.score_thresh = MIN_SCORE
    limits.detections_per_img = _MAX_DETECTIONS
    resizes = _resizes(model.transform)
    short_side, long_side = _sides(model.transform) if resizes else (None, _NOMINAL_IMGSZ)
    runner = VisionSource(model, short_side or long_side)
    return VisionDetector(
        name=name,
        names=with_background(class_names(names), _count_outputs(runner), name),
        imgsz=long_side,
        short_side=short_side,
        takes_full_size=not resizes,
        parameters=sum(weight.numel() for weight in model.parameters()),
        runner=runner,
    )


def with_background(names: Sequence[str], outputs: int, where: object) -> tuple[str, ...]:
    """Return a name for each of a model's outputs, from names that may lack the background."""
    require(outputs - len(names) in (0, 1), f"{where}: has {outputs} outputs, but {len(names)} class names")
    return tuple(names) if len(names) == outputs else ("__background__", *names)


def _count_outputs(runner: VisionSource) -> int:
    """Count a model's classes, with the background."""
    model = runner.model
    if isinstance(model, SSD):
        return int(model.head.classification_head.num_columns)
    if not isinstance(model, FasterRCNN):
        return int(model.head.classification_head.num_classes)
    if hasattr(model.roi_heads.box_predictor, "cls_score"):
        return int(model.roi_heads.box_predictor.cls_score.out_features)
    with torch.no_grad():  # a predictor of the user's own shows its number only by running
        return runner(torch.zeros(1, 3, 64, 256, device=runner.device)).candidates.logits.shape[2]


def _resizes(transform: Any) -> bool:
    """Say whether a model's transform changes the size of an image. TorchGeo's does not."""
    shapes = [(40, 56), (72, 48)]
    return any(transform.resize(torch.zeros(3, *shape))[0].shape[1:] != shape for shape in shapes)


def _sides(transform: Any) -> tuple[int | None, int]:
    """Return a transform's bounds on the short and the long side of an image. A fixed size has only the second."""
    if transform.fixed_size:
        return None, max(transform.fixed_size)
    return min(transform.min_size[-1], transform.max_size), transform.max_size


@dataclass(kw_only=True)
class VisionDetector(Detector):
    """A torchvision detection model."""

    name: str
    runner: VisionSource

    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        """Run the model on one image at a time, since the padding of a batch would change its results."""
        return [self._predict(pixels, max_detections) for pixels in images]

    @torch.no_grad()
    @real_float32()
    def _predict(self, pixels: Array, max_detections: int) -> Boxes:
        if self.takes_full_size and max(size_of(pixels)) > _MAX_WHOLE_SIDE:  # in one piece, it would fill the memory
            return predict_tiled(replace(self, imgsz=_MAX_WHOLE_SIDE), pixels, max_detections, lanes=1)
        (result,) = self.runner.model(list(as_batch([pixels], self.runner.device) / 255))
        return as_boxes(result["boxes"], result["scores"], result["labels"])[:max_detections]

    def resized(self, imgsz: int) -> Detector:
        """Have images shrunk to `imgsz` for a model that does not resize them. Any other keeps its own sizes."""
        if not self.takes_full_size:
            return self
        return replace(self, imgsz=imgsz, takes_full_size=False, runner=VisionSource(self.runner.model, imgsz))

    def source(self, dtype: torch.dtype) -> Source:
        """Return the model's pass, in float32."""
        return self.runner
