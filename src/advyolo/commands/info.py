"""`advyolo info`."""

from pathlib import Path
from typing import Any

from advyolo.commands.calling import command
from advyolo.core import limits
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.runtime import pick_device
from advyolo.detectors.base import Detector
from advyolo.detectors.handles import ModelLike, open_models
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.networks import building, checkpoints
from advyolo.networks.size import size_of_network
from advyolo.results.summaries import ModelInfo


@command
def info(model: ModelLike, *, classes: int | None = None, imgsz: int | None = None) -> ModelInfo:
    """The size of a model given by name (with `classes` classes, by default 10), as a file, or loaded."""
    require(imgsz is None or (imgsz >= 32 and imgsz % 32 == 0), "--imgsz should be a multiple of 32")
    if building.is_name(model):
        count = 10 if classes is None else classes
        name = building.canonical(str(model))
        imgsz = imgsz or 640
        require(0 < count <= limits.CLASSES, f"--classes should be from 1 to {limits.CLASSES}")
        network = building.build(name, [str(index) for index in range(count)])
        return ModelInfo(model=name, classes=count, imgsz=imgsz, **size_of_network(network, imgsz))
    (handle,) = open_models([model], pick_device("cpu"), ClassMap())
    detector = handle.load(pick_device("cpu"))
    size: dict[str, Any] = {"parameters": detector.parameters, "gflops": None, "megabytes": None}
    if isinstance(detector, YoloDetector) and not isinstance(model, Detector):
        size = size_of_network(checkpoints.load(checkpoints.stored(model)).network, imgsz or detector.imgsz)
    if isinstance(path := handle.origin, Path):
        size["megabytes"] = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
    size["names"] = list(detector.names)
    return ModelInfo(model=handle.name, classes=len(detector.names), imgsz=imgsz or detector.imgsz, **size)
