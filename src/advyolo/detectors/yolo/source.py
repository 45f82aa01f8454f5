"""A frozen YOLO network's pass, which computes only what is asked of it."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.pixels import GREY, canvas, margins
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Output, Source, on_device, size_of_batch, stretched
from advyolo.detectors.cpu_layers import mend_norms, tune_for_cpu
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import upright
from advyolo.detectors.yolo.sparse import at_cells, can_run_sparsely, cells_near
from advyolo.networks import upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.building import Network
from advyolo.networks.loss import TrainingLoss

_decoding = threading.Lock()  # RT-DETR's head keeps the last input's anchors on itself


def folded(network: Network) -> Network:
    head = network.model[-1]
    if isinstance(head, upstream.Detect) and head.cv2 is not None:
        head.end2end = False  # as Ultralytics predicts by default: the dense head, with NMS
    mend_norms(network.fuse(verbose=False))
    return network.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def placed(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    if device.type == "cpu":
        tune_for_cpu(network, dtype)
    return network.to(device, dtype)


class YoloSource(Source):
    """Runs the layers itself, since the model's own forward pass caches anchors and cannot stop at the backbone."""

    def __init__(self, network: Network, imgsz: int) -> None:
        weight = next(network.parameters())
        self.network = network
        self.imgsz = imgsz
        self.device = weight.device
        self.dtype = weight.dtype
        self.head = network.model[-1]
        self.stretches = self.resizes = isinstance(self.head, upstream.RTDETRDecoder)
        self.square = canvas((imgsz, imgsz), 32)
        self.stride = 1 if self.stretches else int(network.stride.max())
        self.depth = len(network.yaml["backbone"])
        plain = isinstance(self.head, upstream.Detect) and not isinstance(self.head, upstream.OBB)
        # A GPU runs the whole tower sooner than the host can list the cells.
        self.is_sparse = self.device.type == "cpu" and plain and all(map(can_run_sparsely, self.tower("cv2")))

    def tower(self, name: str) -> Any:
        """One of the head's towers, with a part for each level."""
        return getattr(self.head, "one2one_" * self.head.end2end + name)

    @unlocked_property
    def loss(self) -> TrainingLoss | None:
        return None if self.stretches else TrainingLoss(self.network)

    def __call__(self, images: Tensor) -> "YoloOutput":
        return (DetrOutput if self.stretches else YoloOutput)(self, images)


class YoloOutput(Output):
    def __init__(self, source: YoloSource, images: Tensor) -> None:
        self._source = source
        self._size = size_of_batch(images)
        self._padding = margins(self._size, canvas(self._size, source.stride))
        self._input = self._prepared(images.to(source.dtype)).contiguous(memory_format=torch.channels_last) / 255
        self._layers: list[Any] = []

    def _prepared(self, images: Tensor) -> Tensor:
        return pad(images, self._padding, value=GREY) if any(self._padding) else images

    def _run(self, end: int) -> list[Any]:
        for layer in list(self._source.network.model)[len(self._layers) : end]:
            if not self._layers:
                x: Any = self._input
            else:
                x = self._layers[layer.f] if isinstance(layer.f, int) else [self._layers[i] for i in layer.f]
            self._layers.append(layer(x))
        return self._layers

    @unlocked_property
    def features(self) -> list[Tensor]:
        maps = [x for x in self._run(self._source.depth)[: self._source.depth] if isinstance(x, Tensor)]
        return list({x.shape[2:]: x for x in maps}.values())[-3:]

    @unlocked_property
    def _neck(self) -> list[Tensor]:
        layers = self._run(-1)
        return [layers[index] for index in self._source.head.f]

    @unlocked_property
    def _raw(self) -> Any:
        head = self._source.head
        if isinstance(head, AnchoredHead):
            return [level.float() for level in head(self._neck)]
        raw = {"boxes": self._through("cv2"), "scores": self._logits}
        if isinstance(head, upstream.OBB):
            raw["angle"] = self._through("cv4")
        if type(head) is upstream.OBB:  # YOLO26's angles are already radians
            raw["angle"] = (raw["angle"].sigmoid() - 0.25) * torch.pi
        return raw

    @unlocked_property
    def _logits(self) -> Tensor:
        return self._through("cv3")

    def _through(self, tower: str) -> Tensor:
        """One of the head's towers on every level, as [B, A, C]: channels stay last."""
        levels = zip(self._source.tower(tower), self._neck, strict=True)
        return torch.cat([level(x).flatten(2).mT for level, x in levels], 1).float()

    def _raw_near(self, objects: Sequence[Boxes]) -> tuple[dict[str, Tensor], Tensor]:
        """With boxes only at the cells near these objects of the padded input, and which cells [B, A, 1] those are."""
        boxes = []
        masks = []
        for level, x in zip(self._source.tower("cv2"), self._neck, strict=True):
            near = cells_near(objects, x.shape[2], x.shape[3], self._input.shape[2] / x.shape[2])
            boxes.append(at_cells(level, x, near))
            masks.append(near.reshape(len(x), -1, 1))
        return {"boxes": torch.cat(boxes, 1).float(), "scores": self._logits}, on_device(np.hstack(masks), x)

    def _decode(self, raw: Any) -> tuple[Tensor, Tensor]:
        head = self._source.head
        if isinstance(head, AnchoredHead):
            return head.decode(raw)
        shapes = tuple((x.shape[2], x.shape[3]) for x in self._neck)
        points, strides = _grid(shapes, self._input.shape[2], self._source.device)
        distances = raw["boxes"]
        if head.reg_max > 1:
            bins = torch.arange(head.reg_max, dtype=torch.float32, device=points.device)
            distances = distances.unflatten(2, (4, -1)).softmax(3) @ bins
        before, after = (distances * strides).chunk(2, 2)
        if "angle" not in raw:
            return torch.cat([points - before, points + after], 2), raw["scores"]
        along, across = ((after - before) / 2).chunk(2, 2)
        cos = raw["angle"].cos()
        sin = raw["angle"].sin()
        centres = points + torch.cat([along * cos - across * sin, along * sin + across * cos], 2)
        return torch.cat([centres, before + after, raw["angle"]], 2), raw["scores"]

    @unlocked_property
    def decoded(self) -> tuple[Tensor, Tensor]:
        """Boxes as `select` takes them, in the padded input, and logits."""
        return self._decode(self._raw)

    @unlocked_property
    def candidates(self) -> Candidates:
        boxes, logits = self.decoded
        return Candidates(self._unpadded(upright(boxes)), logits)

    def candidates_near(self, objects: Sequence[Boxes]) -> Candidates:
        if not self._source.is_sparse:
            return self.candidates
        raw, near = self._raw_near(self._padded(objects))
        boxes, logits = self._decode(raw)
        return Candidates(self._unpadded(boxes) * near, logits)

    def _padded(self, objects: Sequence[Boxes]) -> list[Boxes]:
        left, _, top, _ = self._padding
        return [boxes.shifted(left, top) for boxes in objects]

    def _unpadded(self, boxes: Tensor) -> Tensor:
        left, _, top, _ = self._padding
        return torch.stack([boxes[..., i] - (left, top)[i % 2] for i in range(4)], 2) if left or top else boxes

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        if (loss := self._source.loss) is None:
            return super().training_loss(objects, link)
        objects = self._padded(objects)
        raw: Any = self._raw_near(objects)[0] if self._source.is_sparse else self._raw  # it reads no other boxes
        if isinstance(raw, dict):
            raw = {key: value.mT for key, value in raw.items()} | {"feats": self._neck}
            raw = {"one2many": raw, "one2one": raw} if self._source.head.end2end else raw
        return loss(raw, objects, self._input, link, apart=True)


class DetrOutput(YoloOutput):
    """RT-DETR stretches its input to a square."""

    def _prepared(self, images: Tensor) -> Tensor:
        return Placement(self._size, self._source.square, self._source.square).of_batch(images)

    @unlocked_property
    def _raw(self) -> Any:
        neck = self._neck
        with _decoding:
            return self._source.head(neck)[1]

    @unlocked_property
    def decoded(self) -> tuple[Tensor, Tensor]:
        boxes = self._raw[0][-1]
        logits = self._raw[1][-1]
        return stretched(upstream.xywh2xyxy(boxes), *self._size), logits


@lru_cache(maxsize=256)
def _grid(shapes: tuple[tuple[int, int], ...], height: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The centre [A, 2] and the stride [A, 1] of each cell, in pixels."""
    points = []
    strides = []
    for rows, columns in shapes:
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 0.5
        points.append(cells * (height / rows))
        strides.append(torch.full((len(cells), 1), height / rows))
    return torch.cat(points).to(device), torch.cat(strides).to(device)
