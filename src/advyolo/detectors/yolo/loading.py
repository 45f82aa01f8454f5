"""Opening the detectors that Ultralytics and advyolo write, and checking that we run them as Ultralytics would."""

from pathlib import Path

import torch
from torch import Tensor

from advyolo.core.errors import InputError, first_line, require
from advyolo.core.parsing import located
from advyolo.core.pixels import canvas
from advyolo.detectors.base import Detector
from advyolo.detectors.cpu_layers import mend_norms
from advyolo.detectors.device_faults import is_device_fault, naming_device_faults
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.yolo import exports
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.detectors.yolo.head_output import HeadOutput, as_grey
from advyolo.detectors.yolo.source import YoloSource, folded, frozen, placed
from advyolo.networks import checkpoints, other_formats, upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.building import SINGLE_CLASS_NAMES, Network, class_names, input_channels, task_of
from advyolo.networks.checkpoints import Checkpoint, Stored

_TRIAL_SIDE = 128  # pixels, for a file. A loaded model is tried at its full size, which its own layers may need.
_COMPARED_BOXES = 100
_BOX_TOLERANCE = 0.05  # pixels
_LOGIT_TOLERANCE = 0.01
_LOGIT_RANGE = -25, 10  # beyond it, a score in float32 does not give its logit back


def read(path: Path, device: torch.device) -> Detector | None:
    """Open a file or folder, or return None if it is for the reader of ONNX, torchvision or transformers."""
    if exports.is_openvino(path):
        return exports.load_openvino(path)
    if path.is_dir() or path.suffix.lower() == ".onnx" or checkpoints.is_foreign(path):
        other_formats.refuse_if_known(path)
        return None
    return load(path, device)


def load(origin: Stored, device: torch.device) -> Detector:
    """Make a detector of a checkpoint's file, or of a copy of a loaded `ultralytics.YOLO` or its network."""
    with naming_device_faults(device):
        if not isinstance(origin, Path):
            torchscript = checkpoints.exported_file(origin)
            if torchscript:
                return exports.load_torchscript(torchscript, device)
        return _load_network(origin, device)


def _load_network(origin: Stored, device: torch.device) -> YoloDetector:
    """Check a checkpoint, and make it a detector."""
    where = origin if isinstance(origin, Path) else checkpoints.LOADED
    checkpoint = checkpoints.load(origin)
    network = checkpoint.network
    _check_supported(network, where)
    names = _checked_names(network, where)
    single_class = checkpoint.single_class or names == SINGLE_CLASS_NAMES
    parameters = sum(weight.numel() for weight in network.parameters())
    try:
        runner = _faithful_source(origin, checkpoint, len(names), device)
    except Exception as error:  # its layers were pickled by another release than the one that runs them
        raise InputError(
            f"{where}: Ultralytics {upstream.VERSION} cannot run it ({first_line(error)}); export it to ONNX with the "
            "release that trained it"
        ) from error
    if single_class and len(names) > 1:  # before 2025, such a checkpoint kept the names of all the data's classes
        runner.single_class = True
        names = SINGLE_CLASS_NAMES
    return YoloDetector(
        names=names,
        imgsz=checkpoint.imgsz,
        oriented=task_of(network) == "obb",
        single_class=single_class,
        parameters=parameters,
        trained_on=frozenset(checkpoint.training.get("images", ())),
        base=checkpoint.base,
        runner=runner,
    )


def _check_supported(network: Network, where: object) -> None:
    """Refuse open-vocabulary models, those for other than RGB or grey images, and those with broken weights."""
    head = network.model[-1]
    takes_prompts = hasattr(network, "txt_feats") or hasattr(head, "savpe")
    require(
        not takes_prompts,
        f"{where}: has a {type(head).__name__} head, which is not supported; set its classes, and "
        f"{other_formats.AS_A_FUNCTION}",
    )
    channels = input_channels(network)
    require(channels in (1, 3), f"{where}: takes {channels} channels; only RGB and grey models are supported")
    is_finite = all(weight.isfinite().all() for weight in network.parameters())
    require(is_finite, f"{where}: its weights are not all finite")


def _checked_names(network: Network, where: object) -> tuple[str, ...]:
    """Return a name for each class that the head scores."""
    with located(f"{where}, its class names"):
        names = class_names(network)
    classes = getattr(network.model[-1], "nc", len(names))
    require(len(names) >= classes, f"{where}: has {classes} classes, but {len(names)} class names")
    return names[:classes]


@torch.no_grad()
@real_float32()
def _faithful_source(origin: Stored, checkpoint: Checkpoint, classes: int, device: torch.device) -> YoloSource:
    """Return our fast way to run the network if it gives what the network's own forward pass does, or else that pass.

    Our way folds layers and decodes the head's towers itself, so it would skip whatever someone has added to those.
    """
    network = frozen(checkpoint.network).to(device)
    side = min(checkpoint.imgsz, _TRIAL_SIDE) if isinstance(origin, Path) else checkpoint.imgsz
    size = canvas((side, side), max(32, int(network.stride.max())))
    image = (255 * torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))).to(device)
    if isinstance(network.model[-1], AnchoredHead):  # which is ours, and has no decoding but the one that we use
        source = YoloSource(placed(folded(network), device, torch.float32), checkpoint.imgsz)
        _ = source(image).decoded  # a fault of the device shows now
        return source

    output = network((as_grey(image) if input_channels(network) == 1 else image) / 255)
    form = HeadOutput.recognised(output, classes, task_of(network))
    try:
        source = YoloSource(placed(folded(network), device, torch.float32), checkpoint.imgsz)
        found = source.resized(size[0])(image).decoded
        if source.needs_nms == form.needs_nms and _holds_best(found, form.decode(output, size)):
            return source
    except Exception as error:  # a head or layer of someone's own may lack anything that ours expects
        if is_device_fault(error):
            raise

    unfolded = frozen(checkpoints.load(origin).network).to(device)
    mend_norms(unfolded)
    return YoloSource(unfolded, checkpoint.imgsz, own_output=form)


def _holds_best(found: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> bool:
    """Tell whether each of the best expected boxes of one image is among those found, with the same best logit."""
    (boxes,), (logits,) = found
    (expected_boxes,), (expected_logits,) = expected
    best_logits, labels = expected_logits.max(1)
    best = best_logits.argsort(descending=True)[:_COMPARED_BOXES]
    box_gaps = (expected_boxes[best, None] - boxes).abs().amax(2)
    logit_gaps = best_logits[best, None].clamp(*_LOGIT_RANGE) - logits[:, labels[best]].T.clamp(*_LOGIT_RANGE)
    is_same = (box_gaps < _BOX_TOLERANCE) & (logit_gaps.abs() < _LOGIT_TOLERANCE)
    return bool(is_same.any(1).all())
