"""Any `nn.Module` as a source and a target."""

import copy
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require
from advyolo.core.pixels import GREY, canvas, fitted, margins, resize, size_of
from advyolo.core.runtime import own_torch_state
from advyolo.detectors.base import Candidates, Detector, Output, Source, as_batch, class_names, size_of_batch
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.randomness import is_random, seeded
from advyolo.detectors.suppression import select


def from_module(
    module: nn.Module, names: Sequence[str], name: str = "module", imgsz: int = 640, stride: int = 32
) -> Detector:
    """Make a detector from a copy of a module that maps RGB images [B, 3, H, W], from 0 to 1, to its candidates.

    Those are every box before NMS: corners [B, A, 4] in the input's pixels, and a logit [B, A, C] for each of the
    `names`. Images reach it with their long side at `imgsz`, padded to a multiple of `stride`.
    """
    require(isinstance(module, nn.Module), f"from_module takes a torch.nn.Module, not a {type(module).__name__}")
    names = class_names(names)
    with own_torch_state():
        frozen = copy.deepcopy(module).float().eval().requires_grad_(False)
        mend_norms(frozen)
    parameters = sum(weight.numel() for weight in module.parameters())
    runner = _ModuleSource(frozen, len(names), imgsz, stride)
    return _ModuleDetector(name=name, names=names, imgsz=imgsz, parameters=parameters, runner=runner)


@dataclass
class _ModuleOutput(Output):
    found: Candidates

    @property
    def candidates(self) -> Candidates:
        return self.found

    @property
    def features(self) -> list[Tensor]:
        raise InputError("this attack needs a backbone's features, which a module from from_module does not give")


class _ModuleSource(Source):
    def __init__(self, module: nn.Module, classes: int, imgsz: int, stride: int) -> None:
        self._module = module
        self._classes = classes
        self.imgsz = imgsz
        self.stride = stride
        self.device = next(chain(module.parameters(), module.buffers()), torch.empty(0)).device

    def __call__(self, images: Tensor) -> Output:
        size = size_of_batch(images)
        left, right, top, bottom = margins(size, canvas(size, self.stride))
        result = self._module(pad(images, (left, right, top, bottom), value=GREY) / 255)
        self._check(result, len(images))
        boxes, logits = result
        return _ModuleOutput(Candidates(boxes.float() - images.new_tensor([left, top, left, top]), logits.float()))

    def _check(self, result: Any, images: int) -> None:
        """Refuse a result that is not the boxes and the logits of so many images."""
        parts = result if isinstance(result, tuple | list) else [result]
        shapes = [tuple(getattr(part, "shape", ())) for part in parts]
        count = shapes[0][1:2] if shapes else ()
        expected = [(images, *count, 4), (images, *count, self._classes)]
        require(
            shapes == expected,
            f"the module should return boxes [B, A, 4] and logits [B, A, {self._classes}], not {shapes}",
        )


@dataclass(kw_only=True)
class _ModuleDetector(Detector):
    name: str
    runner: _ModuleSource

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        return [self._predict(pixels, max_detections) for pixels in images]

    def _predict(self, pixels: Array, max_detections: int) -> Boxes:
        """Resize one image, run the module, and apply NMS."""
        device = self.runner.device
        size = fitted(size_of(pixels), self.imgsz)
        resized = np.ascontiguousarray(resize(pixels, size))
        # A random module draws from the image as its seed, so that a run can be repeated.
        with seeded(zlib.crc32(resized.data), device) if is_random(self.runner, resized) else nullcontext():
            boxes, logits = self.runner(as_batch([resized], device)).candidates
        found = select(boxes[0], logits[0].sigmoid(), max_detections)
        return found.clipped(size).resized(size, size_of(pixels))

    def source(self, dtype: torch.dtype) -> Source:
        return self.runner
