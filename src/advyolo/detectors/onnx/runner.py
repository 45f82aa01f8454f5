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
from advyolo.detectors.onnx.layout import Entry, Layout
from advyolo.detectors.placement import Placement


def open_session(model: Path | bytes, device: torch.device) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # images run side by side instead
    on_gpu = device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    gpu = ("CUDAExecutionProvider", {"device_id": device.index or 0, "use_tf32": 0})
    return onnxruntime.InferenceSession(model, options, [gpu] * on_gpu + ["CPUExecutionProvider"])


@dataclass(frozen=True)
class Runner:
    """A session, and how to feed and read it. Each row of its output has `extras` values after the scores."""

    path: Path
    session: Any
    entry: Entry
    layout: Layout
    classes: int
    extras: int

    def on(self, session: Any) -> "Runner":
        """With an edited copy of the graph, which is never in float16."""
        dtype = np.dtype(np.float32) if self.entry.dtype == np.float16 else self.entry.dtype
        return replace(self, session=session, entry=replace(self.entry, name=session.get_inputs()[0].name, dtype=dtype))

    def prepared(self, pixels: Array) -> tuple[Tensor, Placement]:
        placement = self.entry.placement(size_of(pixels), self.layout)
        return self.entry.values(as_batch([placement.of_pixels(pixels)], torch.device("cpu")), self.layout), placement

    def run(self, values: Tensor) -> list[Tensor]:
        """Each output, for a batch of one image."""
        (batch,) = self.entry.batches(values.round() if self.entry.dtype == np.uint8 else values)
        try:
            outputs = self.session.run(None, {self.entry.name: np.ascontiguousarray(batch.numpy(), self.entry.dtype)})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{self.path}: fails on an input of {list(batch.shape)} ({first_line(error)})") from error
        return [torch.from_numpy(output[:1].astype(np.float32)) for output in outputs]

    def probe(self) -> Array:
        """An image with detail at every scale, which needs no resizing."""
        size = self.entry.size
        rng = np.random.default_rng(0)
        octaves = [cv2.resize(rng.uniform(-40, 40, (side, side, 3)), size) for side in (4, 16, 64, 256)]
        return (128 + np.sum(octaves, 0)).clip(0, 255).astype(np.uint8)
