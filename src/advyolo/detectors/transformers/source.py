"""The differentiable pass of a `transformers` detector, with its image processor redone in PyTorch."""

from typing import Any

import numpy as np
import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from advyolo.core.boxes import Array, Size
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import (
    Candidates,
    Output,
    Source,
    against_background,
    as_batch,
    by_channel,
    size_of_batch,
    stretched,
)
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.placement import Placement
from advyolo.networks.upstream import xywh2xyxy


class HuggingFaceSource(Source):
    """A model and its image processor."""

    resizes = True

    def __init__(self, model: Any, processor: Any) -> None:
        mend_norms(model)
        self.model = model
        self.processor = processor
        self.device = model.device
        self._placements: dict[Size, Placement] = {}
        self.imgsz = max(self.placement((640, 640)).size)
        self._takes_mask = "pixel_mask" in self.processed(np.zeros((64, 64, 3), np.uint8))

    def processed(self, pixels: Array, **options: Any) -> Any:
        """Make the model's inputs for one image, with its own processor."""
        return self.processor(pixels, return_tensors="pt", input_data_format="channels_last", **options).to(self.device)

    def placement(self, original: Size) -> Placement:
        """Find where an image of this size lies in the input, by asking the processor, since each has its own rule."""
        if original not in self._placements:
            blank = np.zeros((*original[::-1], 3), np.uint8)
            size = size_of_batch(self.processed(blank, do_pad=False).pixel_values)
            padded = size_of_batch(self.processed(blank).pixel_values)
            self._placements[original] = Placement(original, size, padded, centred=False)
        return self._placements[original]

    def extent(self, original: Size) -> tuple[float, float]:
        """Return the width and height that the model's boxes are fractions of, in the original's pixels.

        A processor that pads gives its model labels as fractions of the padded image, so the model predicts those.
        Its own post-processing overlooks that.
        """
        placement = self.placement(original)
        width, height = placement.padded if getattr(self.processor, "do_convert_annotations", True) else placement.size
        return original[0] * width / placement.size[0], original[1] * height / placement.size[1]

    def inputs(self, images: Tensor) -> dict[str, Tensor]:
        """Make the model's inputs as `processed` does, but differentiably, and without rounding to grey levels."""
        processor = self.processor
        placement = self.placement(size_of_batch(images))
        x = images.float()
        if placement.size != placement.original:
            x = _resized(x, placement.size, processor.resample)
        if processor.do_rescale:
            x = x * processor.rescale_factor
        if processor.do_normalize:
            x = (x - by_channel(processor.image_mean, x)) / by_channel(processor.image_std, x)
        inputs = {"pixel_values": placement.padding(x, 0)}
        if self._takes_mask:
            inputs["pixel_mask"] = placement.padding(torch.ones_like(x[:, 0], dtype=torch.int64), 0)
        return inputs

    @unlocked_property
    def is_faithful(self) -> bool:
        """Whether `inputs` gives what the processor does, on a test image."""
        pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        ours = self.inputs(as_batch([pixels], self.device))["pixel_values"]
        theirs = self.processed(pixels).pixel_values
        return bool((ours - theirs).abs().mean() < 0.02 * theirs.std())

    def __call__(self, images: Tensor) -> Output:
        """Prepare a pass over a batch."""
        return _HuggingFaceOutput(self.model, self.inputs(images), self.extent(size_of_batch(images)))


def _resized(images: Tensor, size: Size, resample: int) -> Tensor:
    """Resize as Pillow does with this filter. Bicubic stands in for the filters that PyTorch lacks."""
    if resample == Resampling.NEAREST:
        return interpolate(images, size[::-1], mode="nearest-exact")
    if resample == Resampling.BILINEAR:
        return interpolate(images, size[::-1], mode="bilinear", antialias=True)
    return interpolate(images, size[::-1], mode="bicubic", antialias=True).clamp(0, 255)


class _WithoutDetaching(TorchFunctionMode):
    """RT-DETR and its kin detach their queries and boxes even at inference, which would hide much of the gradient."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if function is Tensor.detach else function(*args, **(kwargs or {}))


class _HuggingFaceOutput(Output):
    def __init__(self, model: Any, inputs: dict[str, Tensor], extent: tuple[float, float]) -> None:
        self._model = model
        self._inputs = inputs
        self._extent = extent

    @unlocked_property
    def _result(self) -> Any:
        with _WithoutDetaching():
            return self._model(**self._inputs, output_hidden_states=True)

    @unlocked_property
    def features(self) -> list[Tensor]:
        """The last three maps of the convolutional backbone, or else the last three layers of tokens."""
        # Not by `base_model`, which in some releases is the whole detector.
        backbone = next((part.backbone for part in self._model.children() if hasattr(part, "backbone")), None)
        if backbone is None:  # a plain transformer, whose tokens stand in for a map
            return [tokens.mT[..., None] for tokens in self._result.hidden_states[-3:]]
        x = self._inputs["pixel_values"]
        stages = getattr(backbone, "conv_encoder", backbone)(x, torch.ones_like(x[:, 0]))
        return [stage for stage, _mask in stages][-3:]

    @unlocked_property
    def candidates(self) -> Candidates:
        logits = self._result.logits
        classes = self._model.config.num_labels
        if logits.shape[2] > classes:
            logits = against_background(logits, classes)[..., :classes]
        return Candidates(stretched(xywh2xyxy(self._result.pred_boxes), *self._extent), logits)
