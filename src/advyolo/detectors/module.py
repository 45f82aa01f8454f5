"""Any `nn.Module` as a source and a target."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, require
from advyolo.core.pixels import GREY, canvas, fitted, margins, resize, size_of
from advyolo.core.runtime import own_torch_state
from advyolo.detectors.base import Candidates, Detector, Output, Source, as_batch, size_of_batch
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.suppression import select


def from_module(
    module: nn.Module, names: Sequence[str], name: str = "module", imgsz: int = 640, stride: int = 32
) -> Detector:
    """A copy of a module that maps RGB images [B, 3, H, W], from 0 to 1, to every candidate before NMS.

    Those are corners [B, A, 4] in the input's pixels, and a logit [B, A, C] for each of the `names`. Images reach it
    with their long side at `imgsz`, padded to a multiple of `stride`.
    """
    require(isinstance(module, nn.Module), f"from_module takes a torch.nn.Module, not a {type(module).__name__}")
    require(names and not isinstance(names, str), "from_module takes a list of class names")
    with own_torch_state():
        runner = _Source(copy.deepcopy(module).float().eval().requires_grad_(False), len(names), imgsz, stride)
    parameters = sum(weight.numel() for weight in module.parameters())
    return _Detector(name=name, names=tuple(names), imgsz=imgsz, parameters=parameters, runner=runner)


@dataclass
class _Output(Output):
    found: Candidates

    @property
    def candidates(self) -> Candidates:
        return self.found

    @property
    def features(self) -> list[Tensor]:
        raise InputError("this attack needs a backbone's features, which a module from from_module does not give")


class _Source(Source):
    def __init__(self, module: nn.Module, classes: int, imgsz: int, stride: int) -> None:
        mend_norms(module)
        self._module = module
        self._classes = classes
        self.imgsz = imgsz
        self.stride = stride
        self.device = next(module.parameters(), torch.empty(0)).device

    def __call__(self, images: Tensor) -> Output:
        padding = margins(size_of_batch(images), canvas(size_of_batch(images), self.stride))
        result = self._module(pad(images, padding, value=GREY) / 255)
        shapes = [part.shape for part in result if torch.is_tensor(part)] if isinstance(result, tuple | list) else []
        fits = len(shapes) == 2 and shapes[0][::2] == (len(images), 4) and shapes[1] == (*shapes[0][:2], self._classes)
        require(fits, f"the module should return boxes [B, A, 4] and logits [B, A, {self._classes}], not {shapes}")
        return _Output(Candidates(result[0].float() - images.new_tensor(padding[::2] * 2), result[1].float()))


@dataclass(kw_only=True)
class _Detector(Detector):
    name: str
    runner: _Source

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        found = []
        for pixels in images:
            size = fitted(size_of(pixels), self.imgsz)
            (boxes,), (logits,) = self.runner(as_batch([resize(pixels, size)], self.runner.device)).candidates
            found.append(select(boxes, logits.sigmoid(), most).clipped(size).resized(size, size_of(pixels)))
        return found

    def source(self, dtype: torch.dtype) -> Source:
        return self.runner
