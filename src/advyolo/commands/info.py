"""`advyolo info`."""

from pathlib import Path
from typing import Any

from torch.nn import Module

from advyolo.commands.calling import command
from advyolo.core import limits
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.runtime import pick_device
from advyolo.detectors.handles import open_models
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.networks import building, checkpoints
from advyolo.networks.size import size_of_network
from advyolo.results.summaries import ModelInfo
from advyolo.settings.info import InfoSettings

_DEFAULT_CLASSES = 10
_DEFAULT_IMGSZ = 640


@command(InfoSettings)
def info(settings: InfoSettings) -> ModelInfo:
    """Give the size of a model that is named, stored in a file, or loaded."""
    if building.is_name(settings.model):
        return _of_architecture(settings)
    return _of_detector(settings)


def _of_architecture(settings: InfoSettings) -> ModelInfo:
    """Build a network from its name, such as `advyolo-cf-s`, and measure it."""
    name = building.canonical(str(settings.model))
    classes = _DEFAULT_CLASSES if settings.classes is None else settings.classes
    require(0 < classes <= limits.CLASSES, f"--classes should be from 1 to {limits.CLASSES}")
    imgsz = settings.imgsz or _DEFAULT_IMGSZ
    network = building.build(name, [str(index) for index in range(classes)])
    return ModelInfo(model=name, classes=classes, names=None, imgsz=imgsz, **size_of_network(network, imgsz))


def _of_detector(settings: InfoSettings) -> ModelInfo:
    """Open a trained detector and measure it. Only a YOLO network's GFLOPs can be counted."""
    cpu = pick_device("cpu")
    (model,) = open_models([settings.model], cpu, ClassMap())
    detector = model.load(cpu)
    imgsz = settings.imgsz or detector.imgsz
    size: dict[str, Any] = {"parameters": detector.parameters, "gflops": None, "megabytes": None}
    stored = model.origin if model.is_file else settings.model
    if isinstance(detector, YoloDetector) and isinstance(stored, Path | Module):
        size = size_of_network(checkpoints.load(checkpoints.stored(stored)).network, imgsz)
    if isinstance(stored, Path):
        files = stored.iterdir() if stored.is_dir() else [stored]
        size["megabytes"] = sum(file.stat().st_size for file in files) / 1e6
    return ModelInfo(model=model.name, classes=len(detector.names), names=list(detector.names), imgsz=imgsz, **size)
