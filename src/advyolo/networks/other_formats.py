"""Recognising model files that we do not read, so that a refusal can name them and say how to go on."""

import pickletools
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from advyolo.core.errors import InputError
from advyolo.networks import pickles

THROUGH_PYTHON = "give it as FILE.py:NAME, where FILE.py is a file of yours that"
AS_A_FUNCTION = f"{THROUGH_PYTHON} sets NAME = advyolo.Function(detect, names)"
_EXPORTS = {  # by how the name ends
    ".engine": "TensorRT",
    ".tflite": "TensorFlow Lite",
    ".mlpackage": "Core ML",
    ".mlmodel": "Core ML",
    "_saved_model": "TensorFlow",
    "_ncnn_model": "NCNN",
    "_paddle_model": "PaddlePaddle",
}
# The entries of its `meta`, its classes, or the keys of its heads' weights.
_MMDETECTION = re.compile(r"mm(det|cv|engine|rotate)(_version|[. ])|(module\.)?(roi_head\.)?bbox_head\.")
_MMROTATE = re.compile(r"mmrotate|RBox|Rotated|Oriented")
_PICKLES_IN_OLD_FILE = 4  # three that describe the format, and then the content


def refuse_if_known(path: Path) -> None:
    """Refuse a file or folder of a kind that we know and cannot read. Others pass in silence."""
    for ending, runtime in _EXPORTS.items():
        if path.name.lower().endswith(ending):
            raise InputError(f"{path}: is an export for {runtime}; export to ONNX instead, or {AS_A_FUNCTION}")
    if path.is_dir() or not pickles.is_pickle(path):
        return
    if is_torchscript(path):
        raise InputError(
            f"{path}: is TorchScript, which holds code that loading it would run; if you trust it, {THROUGH_PYTHON} "
            f"sets NAME = ultralytics.YOLO({path.name!r}), or uses advyolo.from_module if another tool exported it"
        )
    texts = _texts_in(path)
    if any(map(_MMDETECTION.match, texts)):
        is_rotated = any(map(_MMROTATE.search, texts))
        framework = "MMRotate" if is_rotated else "MMDetection"
        results = "DOTA's Task1 files" if is_rotated else "a COCO results file"
        raise InputError(
            f"{path}: is a checkpoint of {framework}, which only its own code can run; {AS_A_FUNCTION} around "
            f"inference_detector, or save its detections as {results} and give those to advyolo evaluate"
        )


def is_torchscript(path: Path) -> bool:
    """Tell whether a file was written by `torch.jit.save`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def _texts_in(path: Path) -> set[str]:
    """Collect the keys, class names and other texts in a file of `torch.save`, without unpickling it."""
    texts: set[str] = set()
    with suppress(ValueError, StopIteration, zipfile.BadZipFile):  # whoever reads a damaged file words the error
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
                with archive.open(content) as stream:
                    texts |= _texts_in_next_pickle(stream)
        else:
            with path.open("rb") as stream:
                for _ in range(_PICKLES_IN_OLD_FILE):
                    texts |= _texts_in_next_pickle(stream)
    return texts


def _texts_in_next_pickle(stream: IO[bytes]) -> set[str]:
    return {argument for _, argument, _ in pickletools.genops(stream) if isinstance(argument, str)}
