"""Gradients of an ONNX model, from a converted graph that is trusted only if it agrees with onnxruntime."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import onnx
import torch
from torch import Tensor

from advyolo.core.errors import first_line
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Output, Source, as_batch, size_of_batch
from advyolo.detectors.onnx import graph as onnx_graph
from advyolo.detectors.onnx.cutting import before_selection
from advyolo.detectors.onnx.entry import Entry
from advyolo.detectors.onnx.runner import Runner
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import upright

_AGREEING = 0.98  # of the candidates; a transformer's choice of queries can turn on the last digit
# How far a candidate may be from onnxruntime's, in logits or in tenths of the image.
_GAP_IN_FLOAT32 = 0.05  # which allows for an export in float16
_GAP_IN_BFLOAT16 = 0.5
_GAP_IN_8_BITS = 1.0  # where one step can be 0.25
_UNRUNNABLE = "its graph could not be run in PyTorch ({})"


class NoGradients(Exception):
    """Why a model cannot be differentiated. The message completes "It has no gradients: ..."."""


def source_of(runner: Runner, device: torch.device, dtype: torch.dtype) -> "OnnxSource":
    """Return the fastest conversion of a model that agrees with onnxruntime, or raise `NoGradients`."""
    try:
        model = onnx_graph.read(runner)
        if runner.layout.output == "detections":
            cut = before_selection(model, runner)
            if cut is None:
                raise NoGradients("its graph selects its own detections, and the scores before that could not be found")
            model, runner = cut
        for source, max_gap in _conversions(model, runner, device, dtype):
            fault = _fault(source, max_gap)
            if fault is None:
                return source
    except NoGradients:
        raise
    except Exception as error:  # onnx2fx and onnxruntime share no narrower base
        raise NoGradients(_UNRUNNABLE.format(first_line(error))) from error
    raise NoGradients(fault)


def _conversions(
    model: onnx.ModelProto, runner: Runner, device: torch.device, dtype: torch.dtype
) -> Iterator[tuple["OnnxSource", float]]:
    """Yield ways to run the graph, the fastest first, each with the gap from onnxruntime that it is allowed."""
    operators = {node.op_type for node in model.graph.node}
    if "QuantizeLinear" in operators:
        gaps = {torch.float32: _GAP_IN_8_BITS}
    elif "GridSample" in operators or dtype == torch.float32:  # bfloat16 cannot resolve where a transformer samples
        gaps = {torch.float32: _GAP_IN_FLOAT32}
    else:
        gaps = {dtype: _GAP_IN_BFLOAT16, torch.float32: _GAP_IN_FLOAT32}
    traced_batch = runner.entry.batch
    for precision, max_gap in gaps.items():
        # Whole batches if the graph allows it, whatever it declares.
        for batch in (None, traced_batch or 1):
            module = onnx_graph.converted(model, device, precision, None if batch else traced_batch)
            yield OnnxSource(module, replace(runner.entry, batch=batch), runner, device, precision), max_gap


def _fault(source: "OnnxSource", max_gap: float) -> str | None:
    """Say what is wrong with a conversion, if anything is.

    One that takes whole batches is judged on the second image of a batch, so that mixing images up shows too.
    """
    runner = source.runner
    pixels = runner.test_image()
    (output, *_), placement = runner.run(pixels)
    theirs = _comparable(_candidates(runner, output, placement), placement)
    images = as_batch([pixels] if source.entry.batch else [255 - pixels, pixels], source.device).requires_grad_()
    try:
        with torch.enable_grad():
            candidates = source(images).candidates
            total = candidates.logits.sum()
            gradient = torch.autograd.grad(total, images)[0] if total.requires_grad else torch.zeros_like(images)
        ours = _comparable(candidates, placement)
        # A transformer's queries come in any order.
        gaps = (ours - theirs).abs().amax(1) if runner.layout.suppress else torch.cdist(theirs, ours, torch.inf).amin(1)
    except Exception as error:  # a converted operator raises whatever PyTorch does
        return _UNRUNNABLE.format(first_line(error))
    if not (gaps < max_gap).float().mean() >= _AGREEING:
        return "its graph, converted to PyTorch, does not agree with onnxruntime"
    return None if gradient.isfinite().all() and gradient.any() else "its graph passes none back to the image"


def _comparable(candidates: Candidates, placement: Placement) -> Tensor:
    """Make a row for each candidate of a batch's last image: its corners in tenths of the image, and its logits."""
    corners = candidates.boxes[-1] * 10 / max(placement.original)
    logits = candidates.logits[-1].clamp(-12, 5)  # onnxruntime's sigmoid is rough near 0 and 1
    return torch.cat([corners, logits], 1).detach().cpu()


def _candidates(runner: Runner, output: Tensor, placement: Placement) -> Candidates:
    boxes, scores = runner.layout.candidates(output.float(), runner.classes, placement.padded)
    return Candidates(placement.corners(upright(boxes)), scores.clamp(1e-30, 1 - 1e-7).logit())


class OnnxSource(Source):
    """A converted graph. `entry` is the runner's, but with the size of batch that the module takes."""

    resizes = True

    def __init__(
        self, module: torch.nn.Module, entry: Entry, runner: Runner, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.module = module
        self.entry = entry
        self.runner = runner
        self.device = device
        self.dtype = dtype
        self.imgsz = min(runner.entry.size)

    def __call__(self, images: Tensor) -> Output:
        """Run the graph on a batch."""
        placement = self.entry.placement(size_of_batch(images), self.runner.layout)
        placed = placement.of_batch(images.float()).contiguous(memory_format=torch.channels_last)
        # The graph makes its shapes and ranges without naming a device.
        default_device = nullcontext() if self.device.type == "cpu" else self.device
        with default_device, torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            batches = self.entry.batches(self.entry.values(placed, self.runner.layout))
            # Calling the module itself would print its code if it failed.
            results = [self.module.forward(batch) for batch in batches]
        # A graph in which no stage was found gives one tensor, which then stands in for its features too.
        results = [result if isinstance(result, tuple) else (result, result) for result in results]
        return _OnnxOutput(self.runner, placement, results, len(images))


class _OnnxOutput(Output):
    """`results` has, for each batch that was run, the model's output and then its backbone's stages."""

    def __init__(self, runner: Runner, placement: Placement, results: list[tuple[Tensor, ...]], count: int) -> None:
        self._runner = runner
        self._placement = placement
        self._results = results
        self._count = count

    def _joined(self, index: int) -> Tensor:
        """Join one result of all batches, without the repeats that filled up the last."""
        return torch.cat([result[index] for result in self._results])[: self._count]

    @unlocked_property
    def features(self) -> list[Tensor]:
        return [self._joined(index) for index in range(1, len(self._results[0]))]

    @unlocked_property
    def candidates(self) -> Candidates:
        return _candidates(self._runner, self._joined(0), self._placement)
