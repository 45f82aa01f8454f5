"""A YOLO network as a detector."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import torch

from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import canvas, fitted, size_of
from advyolo.detectors.base import Detector, Source, as_batch
from advyolo.detectors.device_faults import is_device_fault
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import MIN_SCORE, select_each
from advyolo.detectors.yolo.source import YoloSource

_TRIAL_SIDE = 128  # pixels


@dataclass(kw_only=True)
class YoloDetector(Detector):
    """Predicts with `runner`, its source in float32."""

    runner: YoloSource
    _sources: dict[torch.dtype, YoloSource] = field(default_factory=dict)

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], max_detections: int = 300, /) -> list[Boxes]:
        """Detect objects in each image. Neighbours whose inputs have one size share a batch."""
        found: list[Boxes] = []
        for _, alike in groupby(images, lambda pixels: self._placement(pixels).padded):
            found += self._predict_batch(list(alike), max_detections)
        return found

    def resized(self, imgsz: int) -> Detector:
        """Return this detector at another input size."""
        return replace(self, imgsz=imgsz, runner=self.runner.resized(imgsz), _sources={})

    def source(self, dtype: torch.dtype) -> Source:
        """Return the network in `dtype`, or in float32 if it needs that."""
        # RT-DETR's samples, and a head's own decoding, use coordinates that bfloat16 cannot resolve.
        if dtype == torch.float32 or self.runner.stretches or self.runner.own_output:
            return self.runner
        if dtype not in self._sources:
            source = self.runner.cast(dtype)
            self._sources[dtype] = source if _has_gradients(source) else self.runner
        return self._sources[dtype]

    def _predict_batch(self, images: list[Array], max_detections: int) -> list[Boxes]:
        """Detect objects in images whose inputs have one size."""
        placements = [self._placement(pixels) for pixels in images]
        inputs = [placement.of_pixels(pixels) for placement, pixels in zip(placements, images, strict=True)]
        boxes, logits = self.runner(as_batch(inputs, self.runner.device)).decoded_above(MIN_SCORE)
        selected = select_each(boxes, logits.sigmoid(), max_detections, self.runner.needs_nms)
        return [placement.detections(found) for placement, found in zip(placements, selected, strict=True)]

    def _placement(self, pixels: Array) -> Placement:
        size = self.runner.square if self.runner.stretches else fitted(size_of(pixels), self.imgsz)
        return Placement(size_of(pixels), size, canvas(size, self.runner.stride))


def _has_gradients(source: YoloSource) -> bool:
    """Try a pass and its gradient. Layers of a user's own may call kernels that exist only for float32."""
    images = torch.zeros(1, 3, _TRIAL_SIDE, _TRIAL_SIDE, device=source.device, requires_grad=True)
    try:
        with torch.enable_grad():
            torch.autograd.grad(source(images).candidates.logits.sum(), images)
    except (RuntimeError, TypeError) as error:
        if is_device_fault(error):
            raise
        return False
    return True
