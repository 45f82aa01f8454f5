"""Gradients of an ONNX model, from a converted graph that is trusted only if it agrees with onnxruntime."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from typing import Any

import onnx
import torch
from torch import Tensor

from advyolo.core.boxes import overlaps
from advyolo.core.errors import first_line
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Candidates, Output, Source, as_batch, size_of_batch
from advyolo.detectors.onnx import graph as onnx_graph
from advyolo.detectors.onnx.layout import Entry, Layout
from advyolo.detectors.onnx.runner import Runner, open_session
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import as_boxes, upright

_AGREEING = 0.98  # of the candidates; a transformer's choice of queries can turn on the last digit
# In logits, or tenths of the image. The first allows for an export in float16; in 8 bits, one step can be 0.25.
_IN_FLOAT32 = 0.05
_IN_BFLOAT16 = 0.5
_IN_8_BITS = 1.0
_UNRUNNABLE = "its graph could not be run in PyTorch ({})"


class NoGradients(Exception):
    """Its message completes "It has no gradients: ..."."""


def source_of(runner: Runner, device: torch.device, dtype: torch.dtype) -> "OnnxSource":
    try:
        model = onnx_graph.read(runner.path, runner.layout)
        if runner.layout.output == "detections":
            model, runner = _before_selection(model, runner)
        operators = {node.op_type for node in model.graph.node}
        rounds = "QuantizeLinear" in operators
        traced = runner.entry.batch
        # A transformer samples at coordinates that bfloat16 cannot resolve.
        precisions = [dtype] * (not rounds and "GridSample" not in operators) + [torch.float32]
        # Whole batches if the graph allows it, whatever it declares.
        for precision, batch in product(dict.fromkeys(precisions), (None, traced or 1)):
            module = onnx_graph.converted(model, device, precision, None if batch else traced)
            source = OnnxSource(module, replace(runner.entry, batch=batch), runner, device, precision)
            tolerance = _IN_8_BITS if rounds else _IN_FLOAT32 if precision == torch.float32 else _IN_BFLOAT16
            if not (fault := _fault(source, tolerance)):
                return source
    except NoGradients:
        raise
    except Exception as error:  # onnx2fx and onnxruntime share no narrower base
        raise NoGradients(_UNRUNNABLE.format(first_line(error))) from error
    raise NoGradients(fault)


def _before_selection(model: onnx.ModelProto, runner: Runner) -> tuple[onnx.ModelProto, Runner]:
    """The graph up to its dense candidates. A cut is right if the whole graph's detections are among those."""
    values, placement = runner.prepared(runner.probe())
    classes = runner.classes
    padded = placement.padded
    forms: list[Any] = list(product(("columns", "rows"), ("xywh", "xyxy"), ("pixels", "fractions")))
    for cut, trial in onnx_graph.cuts(model):
        try:
            final, dense = (output[0] for output in _on(runner, trial).run(values))
        except Exception:  # a wrong guess need not make a valid graph
            continue
        found = runner.layout.detections(final, classes, padded, 10)
        found = found[(found.scores > 0.99) & (found.areas > 0)]
        for layout in (replace(runner.layout, output=form[0], boxes=form[1], units=form[2]) for form in forms):
            if len(found) and dense.ndim == 2 and layout.fits(dense, classes, runner.extras):
                boxes, scores = layout.candidates(dense, classes, padded)
                if (overlaps(found, as_boxes(boxes, scores[:, 0], scores[:, 0])).max(1) > 0.999).all():
                    return cut, replace(_on(runner, cut), layout=layout)
    raise NoGradients("its graph selects its own detections, and the scores before that could not be found")


def _on(runner: Runner, model: onnx.ModelProto) -> Runner:
    return runner.on(open_session(model.SerializeToString(), torch.device("cpu")))


def _fault(source: "OnnxSource", tolerance: float) -> str | None:
    """Judged on the second image of a batch, so that mixing images up shows too."""
    runner = source.runner
    probe = source.runner.probe()
    values, placement = runner.prepared(probe)
    expected = _candidates(runner.layout, runner.run(values)[0], runner.classes, placement)
    images = as_batch([255 - probe, probe][bool(source.entry.batch) :], source.device).requires_grad_()
    try:
        with torch.enable_grad():
            found = source(images).candidates
            total = found.logits.sum()
            (gradient,) = torch.autograd.grad(total, images) if total.requires_grad else [images * 0]
        # onnxruntime's sigmoid is rough near 0 and 1.
        ours, theirs = (
            torch.cat([boxes[at] * 10 / max(placement.original), logits[at].clamp(-12, 5)], 1).detach().cpu()
            for (boxes, logits), at in ((found, len(images) - 1), (expected, 0))
        )
        # A transformer's queries come in any order.
        gaps = (ours - theirs).abs().amax(1) if runner.layout.suppress else torch.cdist(theirs, ours, torch.inf).amin(1)
    except Exception as error:  # a converted operator raises whatever PyTorch does
        return _UNRUNNABLE.format(first_line(error))
    if not (gaps < tolerance).float().mean() >= _AGREEING:
        return "its graph, converted to PyTorch, does not agree with onnxruntime"
    return None if gradient.isfinite().all() and gradient.any() else "its graph passes none back to the image"


def _candidates(layout: Layout, output: Tensor, classes: int, placement: Placement) -> Candidates:
    boxes, scores = layout.candidates(output.float(), classes, placement.padded)
    return Candidates(placement.corners(upright(boxes)), scores.clamp(1e-30, 1 - 1e-7).logit())


class OnnxSource(Source):
    resizes = True

    def __init__(self, module: torch.nn.Module, entry: Entry, runner: Runner, device: torch.device, dtype: torch.dtype):
        self.module = module
        self.entry = entry
        self.runner = runner
        self.device = device
        self.dtype = dtype
        self.imgsz = min(runner.entry.size)

    def __call__(self, images: Tensor) -> Output:
        return OnnxOutput(self, images)


class OnnxOutput(Output):
    def __init__(self, source: OnnxSource, images: Tensor) -> None:
        self._runner = runner = source.runner
        self._placement = runner.entry.placement(size_of_batch(images), runner.layout)
        placed = self._placement.of_batch(images.float()).contiguous(memory_format=torch.channels_last)
        # The graph makes its shapes and ranges without naming a device.
        with (
            nullcontext() if source.device.type == "cpu" else source.device,
            torch.autocast(source.device.type, source.dtype, enabled=source.dtype != torch.float32),
        ):
            # Calling the module itself would print its code if it failed.
            parts = [*map(source.module.forward, source.entry.batches(source.entry.values(placed, runner.layout)))]
        self._parts = [part if isinstance(part, tuple) else (part, part) for part in parts]
        self._count = len(images)

    def _output(self, index: int) -> Tensor:
        return torch.cat([part[index] for part in self._parts])[: self._count]

    @unlocked_property
    def features(self) -> list[Tensor]:
        return [self._output(index) for index in range(1, len(self._parts[0]))]

    @unlocked_property
    def candidates(self) -> Candidates:
        return _candidates(self._runner.layout, self._output(0), self._runner.classes, self._placement)
