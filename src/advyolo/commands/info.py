"""`advyolo info`."""

from pathlib import Path
from typing import Any

from advyolo.commands.calling import command
from advyolo.core import limits
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.runtime import pick_device
from advyolo.detectors.base import Detector
from advyolo.detectors.handles import open_models, stored_or_fetched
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
    if isinstance(detector, YoloDetector) and not isinstance(settings.model, Detector):
        # The detector's own network has its batch norms folded in, so it has fewer parameters than were trained.
        size = size_of_network(checkpoints.load(stored_or_fetched(settings.model)).network, imgsz)
    if isinstance(model.origin, Path):
        files = model.origin.iterdir() if model.origin.is_dir() else [model.origin]
        size["megabytes"] = sum(file.stat().st_size for file in files) / 1e6
    return ModelInfo(model=model.name, classes=len(detector.names), names=list(detector.names), imgsz=imgsz, **size)
