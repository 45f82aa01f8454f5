"""`advyolo info`."""

from pathlib import Path
from typing import Any

from advyolo.commands.calling import command
from advyolo.core import limits
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.runtime import pick_device
from advyolo.detectors.base import Detector
from advyolo.detectors.handles import open_models
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.networks import building, checkpoints
from advyolo.networks.size import size_of_network
from advyolo.results.summaries import ModelInfo
from advyolo.settings.info import InfoSettings


@command(InfoSettings)
def info(settings: InfoSettings) -> ModelInfo:
    """The size of a model given by name (with `classes` classes, by default 10), as a file, or loaded."""
    if building.is_name(settings.model):
        count = 10 if settings.classes is None else settings.classes
        name = building.canonical(str(settings.model))
        imgsz = settings.imgsz or 640
        require(0 < count <= limits.CLASSES, f"--classes should be from 1 to {limits.CLASSES}")
        network = building.build(name, [str(index) for index in range(count)])
        return ModelInfo(model=name, classes=count, imgsz=imgsz, **size_of_network(network, imgsz))
    (handle,) = open_models([settings.model], pick_device("cpu"), ClassMap())
    detector = handle.load(pick_device("cpu"))
    size: dict[str, Any] = {"parameters": detector.parameters, "gflops": None, "megabytes": None}
    if isinstance(detector, YoloDetector) and not isinstance(settings.model, Detector):
        size = size_of_network(
            checkpoints.load(checkpoints.stored(settings.model)).network, settings.imgsz or detector.imgsz
        )
    if isinstance(path := handle.origin, Path):
        size["megabytes"] = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
    size["names"] = list(detector.names)
    return ModelInfo(model=handle.name, classes=len(detector.names), imgsz=settings.imgsz or detector.imgsz, **size)
