"""Detectors of Hugging Face's `transformers`, from a folder or, with the prefix `hf:`, from the hub."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError, first_line, import_extra
from advyolo.core.pixels import size_of
from advyolo.detectors.base import Detector, Source, class_names, stretched
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.suppression import MIN_SCORE, as_boxes
from advyolo.detectors.transformers.source import HuggingFaceSource

PREFIX = "hf:"
_SAFELY = {"local_files_only": True, "trust_remote_code": False}
_WIDE_IMAGE = (640, 160)  # is resized to the longest side that a processor allows
_quieting = threading.Lock()


def is_on_hub(given: object) -> bool:
    """Say whether an argument names a model on the hub, such as `hf:facebook/detr-resnet-50`."""
    return isinstance(given, str) and given.startswith(PREFIX)


def fetch(name: str) -> Path:
    """Download a model from the hub, without its code or pickles, and return its folder."""
    hub = import_extra("huggingface_hub", "transformers", name)
    try:
        return Path(hub.snapshot_download(name.removeprefix(PREFIX), allow_patterns=["*.json", "*.safetensors"]))
    except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
        raise InputError(f"{name}: could not be fetched ({first_line(error)})") from error


def load(path: Path, device: torch.device) -> "HuggingFaceDetector":
    """Open the model and the image processor in a folder, without the network and without running its code."""
    transformers = import_extra("transformers", "transformers", path)
    try:
        with _quiet(transformers):
            config = transformers.AutoConfig.from_pretrained(path, **_SAFELY)
            config.use_pretrained_backbone = False  # its weights are in the file; do not fetch them again
            model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
                path, config=config, output_loading_info=True, **_SAFELY
            )
            processor = transformers.AutoImageProcessor.from_pretrained(path, **_SAFELY)
    except Exception as error:  # transformers raises nearly anything on a wrong folder
        raise InputError(f"{path}: not a transformers object detector ({first_line(error)})") from error
    missing = sorted(loading["missing_keys"])
    if missing:
        raise InputError(f"{path}: lacks {len(missing)} of its weights, such as {missing[0]}")
    model.float().eval().requires_grad_(False).to(device)  # a failure of the device is not the folder's
    try:
        runner = HuggingFaceSource(model, processor)
    except Exception as error:  # so does a processor with wrong settings
        raise InputError(f"{path}: its image processor cannot be used ({first_line(error)})") from error
    return HuggingFaceDetector(
        names=class_names(config.id2label),
        imgsz=max(runner.imgsz, *runner.placement(_WIDE_IMAGE).size),
        short_side=runner.imgsz,
        parameters=model.num_parameters(),
        no_gradients="its image processor does more than resize, normalise and pad",
        runner=runner,
    )


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Silence the warnings and progress bars of `transformers` while a block runs."""
    from huggingface_hub import utils as hub  # it comes with transformers

    settings = transformers.utils.logging
    logger = settings.get_logger()
    with _quieting:
        level = logger.level
        shows_bars = settings.is_progress_bar_enabled()
        hub_hides_bars = hub.are_progress_bars_disabled()
        logger.setLevel(logging.ERROR)
        if shows_bars:
            settings.disable_progress_bar()
        try:
            yield
        finally:
            logger.setLevel(level)
            if shows_bars:
                settings.enable_progress_bar()  # which switches the hub's on too
            if hub_hides_bars:
                hub.disable_progress_bars()


@dataclass(kw_only=True)
class HuggingFaceDetector(Detector):
    """A `transformers` model, whose own processor prepares each image and reads the result."""

    runner: HuggingFaceSource

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        """Run the model on one image at a time, since the padding of a batch would change its results."""
        runner = self.runner
        found = []
        for pixels in images:
            output = runner.model(**runner.processed(pixels))
            # For an image of one pixel, boxes stay fractions.
            (result,) = runner.processor.post_process_object_detection(output, MIN_SCORE, [(1, 1)])
            best = result["scores"].argsort(descending=True, stable=True)[:max_detections]
            boxes = stretched(result["boxes"][best], *runner.extent(size_of(pixels)))
            found.append(as_boxes(boxes, result["scores"][best], result["labels"][best]))
        return found

    def source(self, dtype: torch.dtype) -> Source | None:
        """Return the model's pass in float32, if its processor can be followed."""
        return self.runner if self.runner.is_faithful else None
