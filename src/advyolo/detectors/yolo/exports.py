"""Ultralytics' OpenVINO and TorchScript exports as targets, run by its own back ends."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import InputError, first_line, import_extra, require
from advyolo.core.files import private_settings
from advyolo.core.pixels import canvas, size_of
from advyolo.detectors.base import Detector, as_batch
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import select
from advyolo.detectors.yolo.head_output import HeadOutput, as_grey
from advyolo.networks import other_formats, upstream
from advyolo.networks.building import SINGLE_CLASS_NAMES, listed_names
from advyolo.networks.importing import muted

_TASKS = ("detect", "obb", "segment", "pose")


def is_openvino(path: Path) -> bool:
    """Tell whether this is a model in OpenVINO's format, given as its folder or as its `.xml` file."""
    graphs = path.glob("*.xml") if path.is_dir() else [path]
    return any(graph.suffix == ".xml" and graph.with_suffix(".bin").is_file() for graph in graphs)


def load_openvino(folder: Path) -> "ExportDetector":
    """Open a folder that Ultralytics exported. It holds a graph and its weights, and no code."""
    require(
        (folder / "metadata.yaml").is_file(),
        f"{folder}: is an OpenVINO model without Ultralytics' metadata.yaml; export to ONNX instead, or "
        f"{other_formats.AS_A_FUNCTION}",
    )
    graphs = list(folder.glob("*.xml"))
    require(len(graphs) == 1, f"{folder}: holds {len(graphs)} OpenVINO models; give each a folder of its own")
    # Importing OpenVINO sends telemetry. The first variable stops that in its new releases, and the second in old ones.
    with private_settings(OPENVINO_TELEMETRY_OPTOUT="1", CI="true"):
        import_extra("openvino", "openvino", folder)
    return _load(upstream.OpenVINOBackend, folder, torch.device("cpu"))


def load_torchscript(path: Path, device: torch.device) -> "ExportDetector":
    """Open a TorchScript export. This runs the file's code, so call it only for one that the user's own code loaded."""
    return _load(upstream.TorchScriptBackend, path, device)


@dataclass(kw_only=True)
class ExportDetector(Detector):
    """An export whose input has `input_size`, or at most that if it is dynamic."""

    backend: "_Backend"
    output: HeadOutput
    input_size: Size
    no_gradients: str = "it is an export; give the checkpoint that it was made from with --wraps"

    def predict(self, images: Sequence[Array], max_detections: int = 300, /) -> list[Boxes]:
        """Detect objects in one image after another."""
        found = []
        for pixels in images:
            placement = self._placement(size_of(pixels))
            output = self.backend.run(as_batch([placement.of_pixels(pixels)], self.backend.device))
            (boxes,), (logits,) = self.output.decode(output, placement.padded)
            selected = select(boxes, logits.sigmoid(), max_detections, self.output.needs_nms)
            found.append(placement.detections(selected))
        return found

    def resized(self, imgsz: int) -> Detector:
        """Return this detector at another input size, if it was exported as dynamic."""
        if not self.backend.is_dynamic:
            return self
        side = canvas((imgsz, imgsz), self.backend.stride)[0]
        return replace(self, imgsz=side, short_side=None, input_size=(side, side))

    def _placement(self, original: Size) -> Placement:
        """Fit an image into the input, as Ultralytics' predictor does."""
        if self.output.in_fractions:  # RT-DETR stretches it
            return Placement(original, self.input_size, self.input_size)
        scale = min(self.input_size[0] / original[0], self.input_size[1] / original[1])
        size = max(1, round(original[0] * scale)), max(1, round(original[1] * scale))
        padded = canvas(size, self.backend.stride) if self.backend.is_dynamic else self.input_size
        return Placement(original, size, padded)


@dataclass
class _Backend:
    """One of Ultralytics' back ends, which takes one call at a time."""

    inner: Any
    device: torch.device
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_dynamic(self) -> bool:
        return bool(self.inner.dynamic)

    @property
    def stride(self) -> int:
        return self.inner.stride

    @torch.no_grad()
    @real_float32()
    def run(self, image: Tensor) -> Tensor:
        """Return the boxes and scores for one placed image [1, 3, H, W] in grey levels."""
        if self.inner.channels == 1:
            image = as_grey(image)
        copies = 1 if self.is_dynamic else self.inner.batch  # a static export takes only whole batches
        with self._lock:
            output = self.inner(image.repeat(copies, 1, 1, 1).contiguous() / 255)
        boxes_and_scores = output[0] if isinstance(output, list | tuple) else output
        return torch.as_tensor(boxes_and_scores)[:1]


def _load(backend_class: type, path: Path, device: torch.device) -> ExportDetector:
    """Open an export with a back end, and run it once to learn the form of its output."""
    try:
        with muted():
            inner = backend_class(path, device)
        if not inner.names or inner.task not in _TASKS:
            raise ValueError("its metadata does not describe a detector")
        names = listed_names(inner.names)
        height, width = inner.imgsz
        backend = _Backend(inner, device)
        example = backend.run(torch.zeros(1, 3, height, width, device=device))
        output = HeadOutput.recognised(example, len(names), inner.task)
    except Exception as error:  # the runtimes' errors share no narrower base
        raise InputError(f"{path}: not an export of Ultralytics' that can be run ({first_line(error)})") from error
    return ExportDetector(
        names=names,
        imgsz=max(width, height),
        short_side=None if output.in_fractions else min(width, height),
        oriented=output.oriented,
        single_class=names == SINGLE_CLASS_NAMES,
        backend=backend,
        output=output,
        input_size=(width, height),
    )
