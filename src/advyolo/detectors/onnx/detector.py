"""ONNX models, which onnxruntime scores and a converted graph differentiates."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, first_line, import_extra, require
from advyolo.core.pixels import fitted
from advyolo.core.progress import log
from advyolo.detectors.base import Detector, Source
from advyolo.detectors.onnx.fitting import misfit, wrong_labels
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.onnx.reading import Description, describe
from advyolo.detectors.onnx.runner import Runner, open_session
from advyolo.detectors.sidecars import OTHERWISE

_CELL_AREA = 64  # pixels for each candidate, on a YOLO's finest level
_SINGLE_CLASS = ("item",)  # what Ultralytics names the class of a model trained with `single_cls`
_converting = threading.Lock()


def load(path: Path, device: torch.device) -> "OnnxDetector":
    """Open a model, and run it once to find which of its possible layouts it has."""
    import_extra("onnxruntime", "onnx-cpu", path)
    try:
        description, runner = _opened(path, device)
        runner = _with_fitting_layout(runner, description.layouts)
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path}: not an ONNX model that can be run ({first_line(error)}); {OTHERWISE}") from error
    fell_back = device.type != "cpu" and not runner.is_on_gpu
    if fell_back:
        log.warning("%s: onnxruntime scores it on the CPU; for a CUDA GPU, install onnxruntime-gpu in its place", path)
    return OnnxDetector(
        names=description.names,
        imgsz=max(runner.entry.size),
        short_side=None if runner.layout.resize == "stretch" else min(runner.entry.size),
        oriented=runner.layout.oriented,
        single_class=description.names == _SINGLE_CLASS,
        base=description.base,
        scored_on="cpu" if fell_back else None,
        runner=runner,
        device=device,
    )


def external_data(path: Path) -> list[Path]:
    """List the other files that hold weights of this model."""
    import_extra("onnx", "onnx", path)
    from advyolo.detectors.onnx import editing  # it imports onnx

    return editing.external_data(path)


def _opened(path: Path, device: torch.device) -> tuple[Description, Runner]:
    """Open a session that gives one output, on an edited copy of the graph if the layout needs one."""
    from advyolo.detectors.onnx.editing import normalised  # it imports onnx

    session = open_session(path, device)
    description = describe(path, session)
    layout = description.layouts[0]
    if layout.outputs or layout.numbered or len(session.get_inputs()) > 1:
        session = open_session(normalised(path, layout, description.entry.size).SerializeToString(), device)
    return description, Runner(path, session, description.entry, layout, len(description.names), description.extras)


def _with_fitting_layout(runner: Runner, layouts: Sequence[Layout]) -> Runner:
    """Pick the first layout in which the model's output on a test image makes sense."""
    (output, *_), placement = runner.run(runner.test_image())
    reasons = []
    for layout in layouts:
        candidate = _with_background(replace(runner, layout=layout), output[0])
        reason = misfit(candidate.layout, output[0], candidate.classes, candidate.extras, placement.padded)
        if reason is None:
            # A top-k fails on fewer candidates than it was exported to keep.
            min_area = len(output[0]) * _CELL_AREA if layout.output == "detections" else 0
            return replace(candidate, entry=replace(runner.entry, min_area=min_area))
        reasons.append(reason)
    raise InputError(
        f"{runner.path}: its output, of shape {list(output.shape)}, is not understood as boxes and scores for "
        f"{runner.classes} classes ({', or '.join(dict.fromkeys(reasons))}); check its class names, and state its "
        f"layout in {runner.path.stem}.layout; {OTHERWISE}"
    )


def _with_background(runner: Runner, rows: Tensor) -> Runner:
    """Allow for one more logit than classes, which a softmax always has, and RF-DETR has too."""
    layout = runner.layout
    has_spare_logit = layout.output == "rows" and rows.shape[1] == 4 + runner.classes + 1
    if layout.scores == "probabilities" or not (has_spare_logit or layout.scores == "softmax"):
        return replace(runner, layout=replace(layout, background=None))
    background = layout.background or "last"
    if layout.background is None and layout.scores == "logits":
        background = _untrained_end(rows[:, 4:])
        log.warning(
            "%s: has one more logit than classes, and the %s is taken for the background; if that is wrong, or to "
            "confirm it, write 'background: first' or 'background: last' in %s.layout",
            *(runner.path, background, runner.path.stem),
        )
    return replace(runner, layout=replace(layout, background=background), extras=runner.extras + 1)


def _untrained_end(scores: Tensor) -> Literal["first", "last"]:
    """Guess which end of scores [A, C + 1] is no class.

    It is the last in recent releases of RF-DETR, and the first in a model whose labels counted from 1. No object was
    ever of it, so it is the one that scores least.
    """
    typical = scores.clamp(min=1e-30).log().mean(0)
    return "first" if typical.argmin() == 0 and typical[0] < typical[-1] - 1 else "last"


@dataclass(kw_only=True)
class OnnxDetector(Detector):
    """An ONNX model. Its gradients are computed on `device`."""

    runner: Runner
    device: torch.device
    _sources: dict[torch.dtype, Source | None] = field(default_factory=dict)

    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        """Run onnxruntime on each image."""
        return [self._predict(pixels, max_detections) for pixels in images]

    def _predict(self, pixels: Array, max_detections: int) -> Boxes:
        """Detect objects in one image, and refuse a label that is no class."""
        runner = self.runner
        (output, *_), placement = runner.run(pixels)
        if runner.layout.output == "detections":  # the test image may have shown only some of its labels, or none
            reason = wrong_labels(output[0], runner.classes)
            require(reason is None, f"{runner.path}: has {runner.classes} class names, but {reason}")
        found = runner.layout.detections(output[0], runner.classes, placement.padded, max_detections)
        return placement.detections(found)

    def resized(self, imgsz: int) -> Detector:
        """Return the model at another input size, if its input is dynamic."""
        entry = self.runner.entry
        if entry.stride is None or self.runner.layout.resize == "stretch":
            return self
        size = fitted(entry.size, imgsz)
        runner = replace(self.runner, entry=replace(entry, size=size))
        return replace(self, imgsz=imgsz, short_side=min(size), runner=runner, _sources={})

    def source(self, dtype: torch.dtype) -> Source | None:
        """Convert the graph to PyTorch, once. If that fails, `no_gradients` says why."""
        with _converting:
            if dtype not in self._sources:
                self._sources[dtype] = self._converted(dtype)
        return self._sources[dtype]

    def _converted(self, dtype: torch.dtype) -> Source | None:
        """Convert the graph, or record why that cannot be done."""
        try:
            import_extra("onnx2fx", "onnx", "its conversion")
        except InputError as error:
            self.no_gradients = str(error).replace(":", "", 1)
            return None
        from advyolo.detectors.onnx.source import NoGradients, source_of  # it imports onnx2fx

        try:
            with torch.inference_mode(False):
                return source_of(self.runner, self.device, dtype)
        except NoGradients as error:
            self.no_gradients = str(error)
            return None
