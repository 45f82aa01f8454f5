"""Ultralytics' models, AdvYOLO and the anchor-based YOLOv5, as detectors."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import torch

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import InputError, first_line, require
from advyolo.core.parsing import located
from advyolo.core.pixels import canvas, fitted, letterboxed, size_of, unletterboxed
from advyolo.detectors.base import LUMA, Detector, Source, as_batch, by_channel
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.suppression import select_each
from advyolo.detectors.yolo.source import YoloSource, folded, placed
from advyolo.networks import checkpoints, upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.building import class_names

_TRIAL = 64  # pixels


def load(origin: checkpoints.Stored, device: torch.device) -> "YoloDetector":
    checkpoint = checkpoints.load(origin)
    path = origin if isinstance(origin, Path) else "the loaded model"
    network = checkpoint.network
    head = network.model[-1]
    channels = next(network.parameters()).shape[1]
    known = isinstance(head, upstream.Detect | upstream.RTDETRDecoder | AnchoredHead) and not hasattr(
        network, "txt_feats"
    )
    require(known and not hasattr(head, "savpe"), f"{path}: has a {type(head).__name__} head, which is not supported")
    require(channels in (1, 3), f"{path}: takes {channels} channels; only RGB and grey models are supported")
    with located(f"{path}, its class names"):
        names = class_names(network)
    require(len(names) >= head.nc, f"{path}: has {head.nc} classes, but {len(names)} class names")
    parameters = sum(weight.numel() for weight in network.parameters())
    if channels == 1:
        first = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
        first.weight.data = first.weight * by_channel(LUMA, first.weight)
        first.in_channels = 3
    require(all(w.isfinite().all() for w in network.parameters()), f"{path}: its weights are not all finite")
    try:
        runner = YoloSource(placed(folded(network), device, torch.float32), checkpoint.imgsz)
        with torch.no_grad():  # its layers were pickled by another release than the one that runs them
            side = min(checkpoint.imgsz, _TRIAL)
            _ = YoloSource(network, side)(torch.zeros(1, 3, side, side, device=device)).decoded
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path}: Ultralytics {upstream.VERSION} cannot run it ({first_line(error)}); export it to ONNX with the "
            "release that trained it"
        ) from error
    return YoloDetector(
        names=names[: head.nc],
        imgsz=checkpoint.imgsz,
        oriented=isinstance(head, upstream.OBB),
        parameters=parameters,
        trained_on=frozenset(checkpoint.training.get("images", ())),
        base=checkpoint.base,
        runner=runner,
    )


@dataclass(kw_only=True)
class YoloDetector(Detector):
    runner: YoloSource
    _sources: dict[torch.dtype, YoloSource] = field(default_factory=dict)

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        suppress = not (self.runner.stretches or getattr(self.runner.head, "end2end", False))
        found = []
        for padded, alike in groupby(images, lambda pixels: self._sizes(pixels)[1]):
            group = list(alike)
            batch = as_batch([letterboxed(pixels, *self._sizes(pixels)) for pixels in group], self.runner.device)
            boxes, logits = self.runner(batch).decoded
            for pixels, chosen in zip(group, select_each(boxes, logits.sigmoid(), most, suppress), strict=True):
                found.append(unletterboxed(chosen, pixels, self._sizes(pixels)[0], padded))
        return found

    def _sizes(self, pixels: Array) -> tuple[Size, Size]:
        size = self.runner.square if self.runner.stretches else fitted(size_of(pixels), self.imgsz)
        return size, canvas(size, self.runner.stride)

    def resized(self, imgsz: int) -> Detector:
        return replace(self, imgsz=imgsz, runner=YoloSource(self.runner.network, imgsz), _sources={})

    def source(self, dtype: torch.dtype) -> Source:
        # RT-DETR samples at coordinates that bfloat16 cannot resolve.
        if dtype == torch.float32 or self.runner.stretches:
            return self.runner
        if dtype not in self._sources:
            network = placed(copy.deepcopy(self.runner.network), self.runner.device, dtype)
            self._sources[dtype] = YoloSource(network, self.imgsz)
        return self._sources[dtype]
