"""Picking the reader for a model's file, and hashing all that the reader depends on."""

import functools
from pathlib import Path

import torch

from advyolo.core.errors import require
from advyolo.core.files import digest, file_digest
from advyolo.detectors.base import Detector
from advyolo.detectors.device_faults import naming_device_faults
from advyolo.detectors.onnx import detector as onnx_detector
from advyolo.detectors.sidecars import layout_file, names_file
from advyolo.detectors.transformers import detector as transformers_detector
from advyolo.detectors.yolo import loading as yolo_loading


def model_digest(path: Path) -> str:
    """Hash a model's file or folder, with the files beside it that decide its results."""
    beside = [names_file(path), layout_file(path)]
    if _is_onnx(path):
        beside += onnx_detector.external_data(path)
    digests = [file_digest(file) for file in (path, *beside) if file]
    return digest(digests) if len(digests) > 1 else digests[0]


@functools.lru_cache(maxsize=32)
def load_file(path: Path, expected_digest: str, device: torch.device, imgsz: int | None) -> Detector:
    """Load a model once in each process, at the input size `imgsz` if one is given."""
    with naming_device_faults(device):
        detector = _read(path, device)
    require(model_digest(path) == expected_digest, f"{path}: was changed while it was in use")
    return detector.resized(imgsz) if imgsz else detector


def _read(path: Path, device: torch.device) -> Detector:
    """Hand a file or folder to the reader of its kind."""
    if detector := yolo_loading.read(path, device):
        return detector
    if path.is_dir():
        require((path / "config.json").exists(), f"{path}: is a folder, but not that of a transformers model")
        return transformers_detector.load(path, device)
    if _is_onnx(path):
        return onnx_detector.load(path, device)

    from advyolo.detectors.torchvision import files as torchvision_files  # torchvision is slow to import

    # If torchvision's reader declines too, YOLO's says what the file is.
    return torchvision_files.load(path, device) or yolo_loading.load(path, device)


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file()
