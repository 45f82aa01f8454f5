"""Detectors of Hugging Face's `transformers`, from a folder or, with the prefix `hf:`, from the hub."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.errors import InputError, first_line, import_extra
from advyolo.core.pixels import size_of
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import (
    Candidates,
    Detector,
    Output,
    Source,
    against_background,
    as_batch,
    by_channel,
    size_of_batch,
    stretched,
)
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.placement import Placement
from advyolo.detectors.suppression import LEAST_SCORE, as_boxes
from advyolo.networks.upstream import xywh2xyxy

PREFIX = "hf:"
_quieting = threading.Lock()


def is_on_hub(given: object) -> bool:
    """Say whether an argument names a model on the hub, such as `hf:facebook/detr-resnet-50`."""
    return isinstance(given, str) and given.startswith(PREFIX)


def fetch(name: str) -> Path:
    """The folder of a model on the hub, downloaded without its code or pickles."""
    hub = import_extra("huggingface_hub", "transformers", name)
    try:
        return Path(hub.snapshot_download(name.removeprefix(PREFIX), allow_patterns=["*.json", "*.safetensors"]))
    except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
        raise InputError(f"{name}: could not be fetched ({first_line(error)})") from error


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Its own switch for progress bars would also reset those of the hub, so set the flag behind it."""
    settings = transformers.utils.logging
    logger = transformers.logging.get_logger()
    with _quieting:
        level = logger.level
        bars = settings._tqdm_active
        logger.setLevel(logging.ERROR)
        settings._tqdm_active = False
        try:
            yield
        finally:
            logger.setLevel(level)
            settings._tqdm_active = bars


def load(path: Path, device: torch.device) -> "HuggingFaceDetector":
    transformers = import_extra("transformers", "transformers", path)
    safely = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _quiet(transformers):
            config = transformers.AutoConfig.from_pretrained(path, **safely)
            config.use_pretrained_backbone = False  # its weights are in the file; do not fetch them again
            model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
                path, config=config, output_loading_info=True, **safely
            )
            processor = transformers.AutoImageProcessor.from_pretrained(path, **safely)
            runner = HuggingFaceSource(model.float().eval().requires_grad_(False).to(device), processor)
    except Exception as error:  # transformers raises nearly anything on a wrong folder
        raise InputError(f"{path}: not a transformers object detector ({first_line(error)})") from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{path}: lacks {len(missing)} of its weights, such as {missing[0]}")
    return HuggingFaceDetector(
        names=tuple(config.id2label.get(index, "") for index in range(max(config.id2label) + 1)),
        imgsz=max(runner.imgsz, *runner.placement((640, 160)).size),
        short_side=runner.imgsz,
        parameters=model.num_parameters(),
        no_gradients="its image processor does more than resize, normalise and pad",
        runner=runner,
    )


class HuggingFaceSource(Source):
    resizes = True

    def __init__(self, model: Any, processor: Any) -> None:
        self.model = model
        self.processor = processor
        self.device = model.device
        mend_norms(model)
        self._placements: dict[Size, Placement] = {}
        self.imgsz = max(self.placement((640, 640)).size)
        self._masks = "pixel_mask" in self.processed(np.zeros((64, 64, 3), np.uint8))

    def processed(self, pixels: Array, **options: Any) -> Any:
        return self.processor(pixels, return_tensors="pt", input_data_format="channels_last", **options).to(self.device)

    def placement(self, original: Size) -> Placement:
        """Ask the processor, since each model has its own rule."""
        if original not in self._placements:
            blank = np.zeros((*original[::-1], 3), np.uint8)
            size, padded = (size_of_batch(self.processed(blank, **how).pixel_values) for how in ({"do_pad": False}, {}))
            self._placements[original] = Placement(original, size, padded, centred=False)
        return self._placements[original]

    def extent(self, original: Size) -> tuple[float, float]:
        """What boxes are fractions of, in the original's pixels.

        A processor that pads gives its model labels as fractions of the padded image, so the model predicts those.
        Its own post-processing overlooks that.
        """
        place = self.placement(original)
        whole = place.padded if getattr(self.processor, "do_convert_annotations", True) else place.size
        return original[0] * whole[0] / place.size[0], original[1] * whole[1] / place.size[1]

    def inputs(self, images: Tensor) -> dict[str, Tensor]:
        """As `processed`, but for its rounding to whole grey levels."""
        processor = self.processor
        place = self.placement(size_of_batch(images))
        x = images.float()
        if place.size != place.original:
            mode = {Resampling.NEAREST: "nearest-exact", Resampling.BILINEAR: "bilinear"}.get(processor.resample)
            x = interpolate(x, place.size[::-1], mode=mode or "bicubic", antialias=mode != "nearest-exact")
            x = x if mode else x.clamp(0, 255)
        if processor.do_rescale:
            x = x * processor.rescale_factor
        if processor.do_normalize:
            x = (x - by_channel(processor.image_mean, x)) / by_channel(processor.image_std, x)
        mask = {"pixel_mask": place.padding(torch.ones_like(x[:, 0], dtype=torch.int64), 0)} if self._masks else {}
        return {"pixel_values": place.padding(x, 0), **mask}

    @unlocked_property
    def is_faithful(self) -> bool:
        pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        ours = self.inputs(as_batch([pixels], self.device))["pixel_values"]
        theirs = self.processed(pixels).pixel_values
        return bool((ours - theirs).abs().mean() < 0.02 * theirs.std())

    def __call__(self, images: Tensor) -> Output:
        return HuggingFaceOutput(self, images)


class _Attached(TorchFunctionMode):
    """RT-DETR and its kin detach their queries and boxes even at inference, which would hide much of the gradient."""

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        return given[0].clone() if function is Tensor.detach else function(*given, **(named or {}))


class HuggingFaceOutput(Output):
    def __init__(self, source: HuggingFaceSource, images: Tensor) -> None:
        self._model = source.model
        self._inputs = source.inputs(images)
        self._size = source.extent(size_of_batch(images))

    @unlocked_property
    def _result(self) -> Any:
        with _Attached():
            return self._model(**self._inputs, output_hidden_states=True)

    @unlocked_property
    def features(self) -> list[Tensor]:
        backbone = getattr(self._model.base_model, "backbone", None)
        if backbone is None:  # a plain transformer, whose tokens stand in for a map
            return [tokens.mT[..., None] for tokens in self._result.hidden_states[-3:]]
        x = self._inputs["pixel_values"]
        stages = getattr(backbone, "conv_encoder", backbone)(x, torch.ones_like(x[:, 0]))
        return [stage for stage, _ in stages][-3:]

    @unlocked_property
    def candidates(self) -> Candidates:
        logits = self._result.logits
        classes = self._model.config.num_labels
        if logits.shape[2] > classes:
            logits = against_background(logits, classes)[..., :classes]
        return Candidates(stretched(xywh2xyxy(self._result.pred_boxes), *self._size), logits)


@dataclass(kw_only=True)
class HuggingFaceDetector(Detector):
    runner: HuggingFaceSource

    @torch.no_grad()
    @real_float32()
    def predict(self, images: Sequence[Array], most: int = 300) -> list[Boxes]:
        runner = self.runner
        found = []
        for pixels in images:
            output = runner.model(**runner.processed(pixels))
            (result,) = runner.processor.post_process_object_detection(output, LEAST_SCORE, [(1, 1)])
            best = result["scores"].argsort(descending=True, stable=True)[:most]
            boxes = stretched(result["boxes"][best], *runner.extent(size_of(pixels)))
            found.append(as_boxes(boxes, result["scores"][best], result["labels"][best]))
        return found

    def source(self, dtype: torch.dtype) -> Source | None:
        return self.runner if self.runner.is_faithful else None
