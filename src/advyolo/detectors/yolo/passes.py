"""One pass of a YOLO network over a batch, for each kind of head. A pass computes only what is asked of it."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.pixels import canvas, margins
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Output, on_device, size_of_batch, stretched
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import upright
from advyolo.detectors.yolo.head_output import as_grey
from advyolo.detectors.yolo.sparse import at_cells, cells_near
from advyolo.networks import upstream

if TYPE_CHECKING:
    from advyolo.detectors.yolo.source import YoloSource

_head_lock = threading.Lock()  # a head's own forward pass keeps the last input's anchors on the head


class YoloPass(Output):
    """What all passes share: the network's input, its layers up to the head, and the way back to the image's pixels."""

    def __init__(self, source: "YoloSource", images: Tensor) -> None:
        self._source = source
        self._size = size_of_batch(images)
        if source.stretches:
            placement = Placement(self._size, source.square, source.square)
        else:
            placement = Placement(self._size, self._size, canvas(self._size, source.stride))
        self._left, _, self._top, _ = margins(placement.size, placement.padded)
        placed = placement.of_batch(images.to(source.dtype))
        if source.is_grey:
            placed = as_grey(placed)
        self._input = placed.contiguous(memory_format=torch.channels_last) / 255
        self._outputs: list[Any] = []  # of the layers that have run

    @abstractmethod
    def _boxes_and_logits(self) -> tuple[Tensor, Tensor]:
        """Run the head. Return boxes as `select` takes them, in the padded input, and logits [B, A, C]."""

    @unlocked_property
    def decoded(self) -> tuple[Tensor, Tensor]:
        """Boxes as `select` takes them, in the padded input, and logits for the detector's classes."""
        boxes, logits = self._boxes_and_logits()
        return boxes, self._pooled(logits)

    def decoded_above(self, score: float) -> tuple[Tensor, Tensor]:
        """Return `decoded`, where a box that no class gives more than this score may be wrong."""
        return self.decoded

    @unlocked_property
    def candidates(self) -> Candidates:
        """Every box before NMS, upright and in the image's pixels."""
        boxes, logits = self.decoded
        return Candidates(self._unpadded(upright(boxes)), logits)

    @unlocked_property
    def features(self) -> list[Tensor]:
        """The backbone's last map at each of its three coarsest sizes."""
        depth = self._source.backbone_depth
        return _last_stages(x for x in self._run_layers(depth)[:depth] if isinstance(x, Tensor))

    @unlocked_property
    def _head_inputs(self) -> list[Tensor]:
        outputs = self._run_layers(len(self._source.network.model) - 1)
        return [outputs[place] for place in self._source.head.f]

    def _run_layers(self, count: int) -> list[Any]:
        """Run those of the first `count` layers that have not run yet. A layer's `f` gives its inputs' places."""
        for layer in list(self._source.network.model)[len(self._outputs) : count]:
            x: Any
            if not self._outputs:
                x = self._input
            elif isinstance(layer.f, int):
                x = self._outputs[layer.f]
            else:
                x = [self._outputs[place] for place in layer.f]
            self._outputs.append(layer(x))
        return self._outputs

    def _pooled(self, logits: Tensor) -> Tensor:
        return logits.amax(2, keepdim=True) if self._source.single_class else logits

    def _padded(self, objects: Sequence[Boxes]) -> list[Boxes]:
        return [boxes.shifted(self._left, self._top) for boxes in objects]

    def _unpadded(self, corners: Tensor) -> Tensor:
        """Move corners from the padded input to the image, without a constant that would travel to the device."""
        if not self._left and not self._top:
            return corners
        offsets = self._left, self._top, self._left, self._top
        return torch.stack([corners[..., index] - offset for index, offset in enumerate(offsets)], 2)


class TowersPass(YoloPass):
    """For the heads of YOLOv8 and its successors, which have a tower of convolutions for boxes and one for classes."""

    def decoded_above(self, score: float) -> tuple[Tensor, Tensor]:
        """Return `decoded`, but run the box tower only at the cells where a class has more than this score."""
        if not self._source.is_sparse:
            return self.decoded
        is_wanted = (self._logits.sigmoid() > score).any(2).numpy()
        shapes = [x.shape[2:] for x in self._head_inputs]
        level_ends = np.cumsum([shape.numel() for shape in shapes])
        by_level = np.split(is_wanted, level_ends[:-1], axis=1)
        masks = [cells.reshape(-1, *shape) for cells, shape in zip(by_level, shapes, strict=True)]
        return self._boxes(self._raw_at(masks)), self._pooled(self._logits)

    def candidates_near(self, objects: Sequence[Boxes]) -> Candidates:
        """Return the candidates, with empty boxes at the cells that are far from every object."""
        if not self._source.is_sparse:
            return self.candidates
        masks = self._cells_near(self._padded(objects))
        is_near = np.hstack([mask.reshape(len(mask), -1, 1) for mask in masks])
        boxes = self._unpadded(self._boxes(self._raw_at(masks)))
        return Candidates(boxes * on_device(is_near, boxes), self._pooled(self._logits))

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Return the network's own training loss, summed over the images."""
        objects = self._padded(objects)
        # The loss reads no boxes but those near an object.
        raw = self._raw_at(self._cells_near(objects)) if self._source.is_sparse else self._raw
        branch: dict[str, Any] = {name: values.mT for name, values in raw.items()}
        branch |= {"scores": self._pooled(self._logits).mT, "feats": self._head_inputs}
        branches = {"one2many": branch, "one2one": branch} if self._source.head.end2end else branch
        return self._source.loss(branches, objects, self._input, link, apart=True)

    def _boxes_and_logits(self) -> tuple[Tensor, Tensor]:
        return self._boxes(self._raw), self._logits

    @unlocked_property
    def _logits(self) -> Tensor:
        return self._through("cv3")

    @unlocked_property
    def _raw(self) -> dict[str, Tensor]:
        """What the towers give for `boxes`, and for an oriented head's `angle`, at every cell."""
        head = self._source.head
        raw = {"boxes": self._through("cv2")}
        if isinstance(head, upstream.OBB):
            raw["angle"] = self._through("cv4")
        if type(head) is upstream.OBB:  # YOLO26's angles are already radians
            raw["angle"] = (raw["angle"].sigmoid() - 0.25) * torch.pi
        return raw

    def _through(self, tower: str) -> Tensor:
        """Run one of the head's towers on every level. The result is [B, A, C], so that channels stay last."""
        levels = zip(self._source.tower(tower), self._head_inputs, strict=True)
        return torch.cat([layers(x).flatten(2).mT for layers, x in levels], 1).float()

    def _cells_near(self, objects: Sequence[Boxes]) -> list[Array]:
        """Mark, on each level, the cells [B, rows, columns] near these objects of the padded input."""
        shapes = [x.shape[2:] for x in self._head_inputs]
        return [cells_near(objects, rows, columns, self._input.shape[2] / rows) for rows, columns in shapes]

    def _raw_at(self, masks: list[Array]) -> dict[str, Tensor]:
        """Run the box tower only at each level's marked cells. The others get zeros."""
        levels = zip(self._source.tower("cv2"), self._head_inputs, masks, strict=True)
        return {"boxes": torch.cat([at_cells(layers, x, mask) for layers, x, mask in levels], 1).float()}

    def _boxes(self, raw: dict[str, Tensor]) -> Tensor:
        """Decode the towers' output, which gives the distances from a cell's centre to its box's four sides."""
        shapes = tuple((x.shape[2], x.shape[3]) for x in self._head_inputs)
        points, strides = _grid(shapes, self._input.shape[2], self._source.device)
        distances = raw["boxes"]
        bins = self._source.head.reg_max
        if bins > 1:  # each distance is a distribution over whole cells
            lengths = torch.arange(bins, dtype=torch.float32, device=points.device)
            distances = distances.unflatten(2, (4, -1)).softmax(3) @ lengths
        before, after = (distances * strides).chunk(2, 2)
        if "angle" not in raw:
            return torch.cat([points - before, points + after], 2)
        along, across = ((after - before) / 2).chunk(2, 2)
        cos = raw["angle"].cos()
        sin = raw["angle"].sin()
        centres = points + torch.cat([along * cos - across * sin, along * sin + across * cos], 2)
        return torch.cat([centres, before + after, raw["angle"]], 2)


class AnchoredPass(YoloPass):
    """For the original YOLOv5 head."""

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Return the network's own training loss, summed over the images."""
        return self._source.loss(self._levels, self._padded(objects), self._input, link, apart=True)

    def _boxes_and_logits(self) -> tuple[Tensor, Tensor]:
        return self._source.head.decode(self._levels)

    @unlocked_property
    def _levels(self) -> list[Tensor]:
        return [level.float() for level in self._source.head(self._head_inputs)]


class DetrPass(YoloPass):
    """For RT-DETR's decoder, whose boxes are fractions of the image."""

    def _boxes_and_logits(self) -> tuple[Tensor, Tensor]:
        """Run the decoder, and take what its last layer gives for every query."""
        inputs = self._head_inputs
        with _head_lock:
            _, (boxes_by_layer, logits_by_layer, *_) = self._source.head(inputs)
        return stretched(upstream.xywh2xyxy(boxes_by_layer[-1]), *self._size), logits_by_layer[-1]


class OwnForwardPass(YoloPass):
    """For a network that only its own forward pass runs rightly. It always runs whole."""

    @unlocked_property
    def features(self) -> list[Tensor]:
        """The backbone's last map at each of its three coarsest sizes."""
        return _last_stages(self._output_and_maps[1])

    def _boxes_and_logits(self) -> tuple[Tensor, Tensor]:
        assert self._source.own_output is not None
        return self._source.own_output.decode(self._output_and_maps[0], self._size)

    @unlocked_property
    def _output_and_maps(self) -> tuple[Any, list[Tensor]]:
        """What the network returns, and the maps that its backbone made on the way."""
        network = self._source.network
        maps: list[Tensor] = []

        def keep(_layer: object, _inputs: object, output: Any) -> None:
            parts = output if isinstance(output, list | tuple) else [output]  # a backbone in one layer gives several
            maps.extend(x for x in parts if isinstance(x, Tensor) and x.ndim == 4)

        with _head_lock, ExitStack() as hooks:
            for layer in list(network.model)[: self._source.backbone_depth]:
                hooks.enter_context(layer.register_forward_hook(keep))
            return network(self._input.contiguous()), maps


def _last_stages(maps: Iterable[Tensor]) -> list[Tensor]:
    """Keep the last map of each size, for the last three sizes."""
    last_by_size = {x.shape[2:]: x for x in maps}
    return list(last_by_size.values())[-3:]


@lru_cache(maxsize=256)
def _grid(shapes: tuple[tuple[int, int], ...], height: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the centre [A, 2] and the stride [A, 1] of each cell, in pixels, for maps of these shapes."""
    points = []
    strides = []
    for rows, columns in shapes:
        stride = height / rows
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 0.5
        points.append(cells * stride)
        strides.append(torch.full((len(cells), 1), stride))
    return torch.cat(points).to(device), torch.cat(strides).to(device)
