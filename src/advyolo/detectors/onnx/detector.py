"""ONNX models, which onnxruntime scores and a converted graph differentiates."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, first_line, import_extra
from advyolo.core.pixels import fitted
from advyolo.detectors.base import Detector, Source
from advyolo.detectors.onnx.reading import describe
from advyolo.detectors.onnx.runner import Runner, open_session

_CELL_AREA = 64
_converting = threading.Lock()


def load(path: Path, device: torch.device) -> "OnnxDetector":
    import_extra("onnxruntime", "onnx", path)
    try:
        session = open_session(path, device)
        about = describe(path, session)
        if about.layouts[0].outputs:
            from advyolo.detectors.onnx.outputs import joined

            session = open_session(joined(path, about.layouts[0]).SerializeToString(), device)
        runner = Runner(path, session, about.entry, about.layouts[0], len(about.names), about.extras)
        output = runner.run(runner.prepared(runner.probe())[0])[0]
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path}: not an ONNX model that can be run ({first_line(error)})") from error
    for layout in about.layouts:
        if output.ndim == 3 and layout.fits(output[0], runner.classes, runner.extras):
            # A top-k fails on fewer candidates than it was exported to keep.
            entry = replace(runner.entry, least_area=len(output[0]) * _CELL_AREA * (layout.output == "detections"))
            return OnnxDetector(
                names=about.names,
                imgsz=max(runner.entry.size),
                short_side=min(runner.entry.size) if layout.resize != "stretch" else None,
                oriented=layout.oriented,
                base=about.base,
                runner=replace(runner, layout=layout, entry=entry),
                device=device,
            )
    raise InputError(
        f"{path}: its output, of shape {list(output.shape)}, is not understood as boxes and scores for "
        f"{runner.classes} classes; check its class names, and state its layout in {path.stem}.layout"
    )


def external_data(path: Path) -> list[Path]:
    import_extra("onnx", "onnx", path)
    from advyolo.detectors.onnx import outputs as onnx_outputs

    return onnx_outputs.external_data(path)


@dataclass(kw_only=True)
class OnnxDetector(Detector):
    runner: Runner
    device: torch.device
    _sources: dict[torch.dtype, Source | None] = field(default_factory=dict)

    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        runner = self.runner
        found = []
        for values, placement in map(runner.prepared, images):
            output = runner.run(values)[0][0]
            found.append(placement.detections(runner.layout.detections(output, runner.classes, placement.padded, most)))
        return found

    def resized(self, imgsz: int) -> Detector:
        entry = self.runner.entry
        if entry.stride is None or self.runner.layout.resize == "stretch":
            return self
        size = fitted(entry.size, imgsz)
        runner = replace(self.runner, entry=replace(entry, size=size))
        return replace(self, imgsz=imgsz, short_side=min(size), runner=runner, _sources={})

    def source(self, dtype: torch.dtype) -> Source | None:
        with _converting:
            if dtype not in self._sources:
                self._sources[dtype] = self._converted(dtype)
        return self._sources[dtype]

    def _converted(self, dtype: torch.dtype) -> Source | None:
        try:
            import_extra("onnx2fx", "onnx", "its conversion")
        except InputError as error:
            self.no_gradients = str(error).replace(":", "", 1)
            return None
        from advyolo.detectors.onnx.source import NoGradients, source_of

        try:
            with torch.inference_mode(False):
                return source_of(self.runner, self.device, dtype)
        except NoGradients as error:
            self.no_gradients = str(error)
            return None
