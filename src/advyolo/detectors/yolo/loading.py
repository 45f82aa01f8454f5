"""Opening the detectors that Ultralytics and advyolo write."""

from pathlib import Path

import torch

from advyolo.detectors.base import Detector
from advyolo.detectors.yolo.detector import load
from advyolo.networks import checkpoints


def read(path: Path, device: torch.device) -> Detector | None:
    """Open a file or folder, or return None if it is for the reader of ONNX, torchvision or transformers."""
    if path.is_dir() or path.suffix.lower() == ".onnx" or checkpoints.is_foreign(path):
        return None
    return load(path, device)
