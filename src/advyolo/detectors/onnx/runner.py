"""Running an ONNX model in onnxruntime."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array
from advyolo.core.errors import InputError, first_line
from advyolo.core.pixels import size_of
from advyolo.detectors.base import as_batch
from advyolo.detectors.onnx.entry import Entry
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.placement import Placement

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4


def open_session(model: Path | bytes, device: torch.device) -> Any:
    """Open a model on the device if onnxruntime can use it, and otherwise on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # images run side by side instead
    options.log_severity_level = _FATAL_ONLY
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and _CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (_CUDA, {"device_id": device.index or 0, "use_tf32": 0}))
    return onnxruntime.InferenceSession(model, options, providers)


@dataclass(frozen=True)
class Runner:
    """A session, and how to feed and read it. Each row of its output has `extras` values after the scores."""

    path: Path
    session: Any
    entry: Entry
    layout: Layout
    classes: int
    extras: int

    @property
    def is_on_gpu(self) -> bool:
        """Whether the session really has a GPU. One that cannot start its CUDA provider goes on without."""
        return _CUDA in self.session.get_providers()

    def with_graph(self, graph: bytes) -> "Runner":
        """Return a runner on the CPU for an edited copy of the graph, which is never in float16."""
        session = open_session(graph, torch.device("cpu"))
        dtype = np.dtype(np.float32) if self.entry.dtype == np.float16 else self.entry.dtype
        return replace(self, session=session, entry=replace(self.entry, name=session.get_inputs()[0].name, dtype=dtype))

    def run(self, pixels: Array) -> tuple[list[Tensor], Placement]:
        """Run the model on one RGB image. Return its outputs for a batch of one, and where the image lay."""
        placement = self.entry.placement(size_of(pixels), self.layout)
        values = self.entry.values(as_batch([placement.of_pixels(pixels)], torch.device("cpu")), self.layout)
        (batch,) = self.entry.batches(values.round() if self.entry.dtype == np.uint8 else values)
        try:
            outputs = self.session.run(None, {self.entry.name: np.ascontiguousarray(batch.numpy(), self.entry.dtype)})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{self.path}: fails on an input of {list(batch.shape)} ({first_line(error)})") from error
        return [torch.from_numpy(output[:1].astype(np.float32)) for output in outputs], placement

    def test_image(self) -> Array:
        """Draw an image with detail at every scale, which needs no resizing."""
        rng = np.random.default_rng(0)
        octaves = [cv2.resize(rng.uniform(-40, 40, (side, side, 3)), self.entry.size) for side in (4, 16, 64, 256)]
        return (128 + np.sum(octaves, 0)).clip(0, 255).astype(np.uint8)
