"""torchvision's Faster R-CNN, RetinaNet, FCOS and SSD, as detectors."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.ssd import SSD

from advyolo.core.boxes import Array, Boxes
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Detector, Output, Source, against_background, as_batch, stretched
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.suppression import LEAST_SCORE, as_boxes

_PROPOSALS = 256


def from_torchvision(model: Any, names: Sequence[str], name: str = "torchvision") -> "VisionDetector":
    """A copy of a detection model as a target or source. `names` lists its outputs, the background included."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    mend_norms(model)
    limits = model.roi_heads if isinstance(model, FasterRCNN) else model
    limits.score_thresh = LEAST_SCORE
    limits.detections_per_img = 1000
    transform = model.transform
    sides = transform.fixed_size or (min(transform.min_size[-1], transform.max_size), transform.max_size)
    return VisionDetector(
        name=name,
        names=tuple(names),
        imgsz=max(sides),
        short_side=None if transform.fixed_size else min(sides),
        parameters=sum(weight.numel() for weight in model.parameters()),
        runner=VisionSource(model, max(sides) if transform.fixed_size else min(sides)),
    )


class VisionSource(Source):
    resizes = True

    def __init__(self, model: Any, imgsz: int) -> None:
        self.model = model
        self.imgsz = imgsz
        self.device = next(model.parameters()).device

    def __call__(self, images: Tensor) -> Output:
        return VisionOutput(self.model, images)


class VisionOutput(Output):
    def __init__(self, model: Any, images: Tensor) -> None:
        self._model = model
        self._shape = images.shape[2:]
        self._images = model.transform(list(images.float() / 255))[0]

    @unlocked_property
    def _stages(self) -> Any:
        backbone = self._model.backbone
        return getattr(backbone, "body", backbone)(self._images.tensors)

    @unlocked_property
    def features(self) -> list[Tensor]:
        stages = list(self._stages.values()) if isinstance(self._stages, dict) else [self._stages]
        return stages[:3] if isinstance(self._model, SSD) else stages[-3:]

    @unlocked_property
    def candidates(self) -> Candidates:
        backbone = self._model.backbone
        pyramid = backbone.fpn(self._stages) if hasattr(backbone, "fpn") else self._stages
        pyramid = pyramid if isinstance(pyramid, dict) else {"0": pyramid}
        boxes, logits = (self._two_stage if isinstance(self._model, FasterRCNN) else self._one_stage)(pyramid)
        height, width = self._images.image_sizes[0]
        return Candidates(stretched(boxes, self._shape[1] / width, self._shape[0] / height), logits)

    def _one_stage(self, pyramid: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        model = self._model
        levels = list(pyramid.values())
        heads = model.head(levels)
        anchors = model.anchor_generator(self._images, levels)
        decode = getattr(model.box_coder, "decode_single", model.box_coder.decode)
        boxes = torch.stack([decode(codes, at) for codes, at in zip(heads["bbox_regression"], anchors, strict=True)])
        return boxes, against_background(heads["cls_logits"], 0) if isinstance(model, SSD) else heads["cls_logits"]

    def _two_stage(self, pyramid: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        heads = self._model.roi_heads
        with torch.no_grad():
            found = self._model.rpn(self._images, pyramid)[0]
        whole = found[0].new_tensor([[0, 0, *self._images.image_sizes[0][::-1]]])
        proposals = [torch.cat([boxes, whole.expand(_PROPOSALS, 4)])[:_PROPOSALS] for boxes in found]
        logits, codes = heads.box_predictor(
            heads.box_head(heads.box_roi_pool(pyramid, proposals, self._images.image_sizes))
        )
        boxes = heads.box_coder.decode(codes, proposals)[torch.arange(len(logits)), logits[:, 1:].argmax(1) + 1]
        return boxes.unflatten(0, (len(found), -1)), against_background(logits, 0).unflatten(0, (len(found), -1))


@dataclass(kw_only=True)
class VisionDetector(Detector):
    name: str
    runner: VisionSource

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        # One at a time: a batch would be padded to its largest image, which changes the result.
        results = [self.runner.model(list(as_batch([pixels], self.runner.device) / 255))[0] for pixels in images]
        return [as_boxes(result["boxes"], result["scores"], result["labels"])[:most] for result in results]

    def source(self, dtype: torch.dtype) -> Source:
        return self.runner
