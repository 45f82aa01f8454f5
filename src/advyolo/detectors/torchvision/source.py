"""The differentiable pass of torchvision's detectors, which stops before their NMS."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.ssd import SSD

from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Output, Source, against_background, stretched

_PROPOSALS = 256  # of Faster R-CNN's first stage, for each image


class VisionSource(Source):
    """A torchvision detection model, which resizes and normalises its images itself."""

    resizes = True

    def __init__(self, model: Any, imgsz: int) -> None:
        self.model = model
        self.imgsz = imgsz
        self.device = next(model.parameters()).device

    def __call__(self, images: Tensor) -> Output:
        """Prepare a pass over a batch."""
        return _VisionOutput(self.model, images)


class _VisionOutput(Output):
    def __init__(self, model: Any, images: Tensor) -> None:
        self._model = model
        self._shape = images.shape[2:]
        self._images, _ = model.transform(list(images.float() / 255))

    @unlocked_property
    def _stages(self) -> Any:
        """The backbone's maps, before its feature pyramid if it has one."""
        backbone = self._model.backbone
        return getattr(backbone, "body", backbone)(self._images.tensors)

    @unlocked_property
    def features(self) -> list[Tensor]:
        stages = list(self._stages.values()) if isinstance(self._stages, dict) else [self._stages]
        return stages[:3] if isinstance(self._model, SSD) else stages[-3:]  # SSD's last are a few cells wide

    @unlocked_property
    def candidates(self) -> Candidates:
        """The boxes of the model's last stage, in the pixels of the images as they were given."""
        backbone = self._model.backbone
        pyramid = backbone.fpn(self._stages) if hasattr(backbone, "fpn") else self._stages
        if not isinstance(pyramid, dict):
            pyramid = {"0": pyramid}
        boxes, logits = self._two_stage(pyramid) if isinstance(self._model, FasterRCNN) else self._one_stage(pyramid)
        height, width = self._images.image_sizes[0]
        return Candidates(stretched(boxes, self._shape[1] / width, self._shape[0] / height), logits)

    def _one_stage(self, pyramid: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Decode a box and its logits at every anchor of RetinaNet, FCOS or SSD."""
        model = self._model
        levels = list(pyramid.values())
        heads = model.head(levels)
        anchors = model.anchor_generator(self._images, levels)
        decode = getattr(model.box_coder, "decode_single", model.box_coder.decode)
        boxes = torch.stack([decode(*image) for image in zip(heads["bbox_regression"], anchors, strict=True)])
        logits = heads["cls_logits"]
        return boxes, against_background(logits, 0) if isinstance(model, SSD) else logits

    def _two_stage(self, pyramid: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Refine Faster R-CNN's best proposals, each as the class that it most likely is."""
        heads = self._model.roi_heads
        sizes = self._images.image_sizes
        with torch.no_grad():
            proposed, _ = self._model.rpn(self._images, pyramid)
        # The whole image fills up the proposals, so that every image has as many.
        height, width = sizes[0]
        filling = proposed[0].new_tensor([[0, 0, width, height]]).expand(_PROPOSALS, 4)
        proposals = [torch.cat([boxes, filling])[:_PROPOSALS] for boxes in proposed]
        logits, codes = heads.box_predictor(heads.box_head(heads.box_roi_pool(pyramid, proposals, sizes)))
        likeliest = logits[:, 1:].argmax(1) + 1
        boxes = heads.box_coder.decode(codes, proposals)[torch.arange(len(logits)), likeliest]
        by_image = len(proposals), _PROPOSALS
        return boxes.unflatten(0, by_image), against_background(logits, 0).unflatten(0, by_image)
