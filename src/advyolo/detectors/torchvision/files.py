"""Rebuilding one of torchvision's detectors from its saved weights."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.models import get_model, get_model_weights, mobilenet_v3_large
from torchvision.models.detection import _utils, ssdlite

from advyolo.core.errors import InputError, require
from advyolo.core.parsing import located, lower_keys, read_lines, read_yaml, whole
from advyolo.detectors.sidecars import layout_file, names_file
from advyolo.detectors.torchvision.detector import VisionDetector, from_torchvision
from advyolo.networks import pickles
from advyolo.networks.checkpoints import listed_names

_RCNN = "roi_heads.box_predictor.cls_score.weight"
_DENSE = "head.classification_head."
# Each architecture, the weight whose length tells its classes, and its rows for each class.
_ARCHITECTURES = {
    "fasterrcnn_resnet50_fpn": (_RCNN, 1),
    "fasterrcnn_resnet50_fpn_v2": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_fpn": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_320_fpn": (_RCNN, 1),
    "retinanet_resnet50_fpn": (_DENSE + "cls_logits.weight", 9),
    "retinanet_resnet50_fpn_v2": (_DENSE + "cls_logits.weight", 9),
    "fcos_resnet50_fpn": (_DENSE + "cls_logits.weight", 1),
    "ssd300_vgg16": (_DENSE + "module_list.0.weight", 4),
    "ssdlite320_mobilenet_v3_large": (_DENSE + "module_list.0.1.weight", 6),
}
_CLASSIFIERS = tuple({key for key, _ in _ARCHITECTURES.values()})
_STATE_KEYS = ("model", "state_dict", "model_state_dict")
_STATED = ("model", "min_size", "max_size")
_NOT_FOR_BOXES = ("roi_heads.mask_", "roi_heads.keypoint_")
_COCO_CLASSES = 91


def load(path: Path, device: torch.device) -> VisionDetector | None:
    """None unless the file holds tensors that belong to one of these architectures."""
    try:
        content = pickles.read(path)
    except Exception:  # not ours to explain: the checkpoint reader words the error
        return None
    if not isinstance(content, dict) or not (state := _weights(path, content)):
        return None
    settings = _settings(path, content)
    with located(path):
        sizes = {key: _side(settings[key]) for key in ("min_size", "max_size") if settings.get(key)}
    for architecture in sorted(_ARCHITECTURES, key=lambda name: name != settings.get("model")):
        key, rows = _ARCHITECTURES[architecture]
        if classes := len(state.get(key, ())) // rows:
            model = _built(architecture, classes, sizes, state)
            if _takes(model, state):
                return from_torchvision(model.to(device), _names(path, settings, architecture, classes))
    raise InputError(
        f"{path}: its weights fit none of {', '.join(_ARCHITECTURES)}; in Python, use advyolo.from_torchvision"
    )


def _weights(path: Path, content: dict[Any, Any]) -> dict[str, Tensor] | None:
    """Wherever they lie, and without the prefix that a wrapper, such as Lightning's or DataParallel, gave them."""
    found = {
        (str(place), str(key).removesuffix(classifier)): part
        for place, part in (("", content), *content.items())
        if isinstance(part, dict)
        for key in part
        for classifier in _CLASSIFIERS
        if f".{key}".endswith(f".{classifier}")
    }
    chosen = [where for where in found if where[0] in _STATE_KEYS] or [*found]
    if not chosen:
        return None
    named = " and ".join(f"{place} {prefix}".strip() for place, prefix in chosen)
    require(len(chosen) == 1, f"{path}: holds several detectors, under {named}; save the state_dict() of one")
    prefix = chosen[0][1]
    state = {key[len(prefix) :]: value for key, value in found[chosen[0]].items() if str(key).startswith(prefix)}
    return {key: value for key, value in state.items() if not key.startswith(_NOT_FOR_BOXES)}


def _settings(path: Path, content: dict[Any, Any]) -> dict[str, Any]:
    """What the weights do not say: from the trainer's arguments, the file's own entries, or a file beside it."""
    settings: dict[str, Any] = {}
    for part in (content.get("args"), content.get("hyper_parameters"), content):
        entries = pickles.entries(part).items()
        settings |= {key: value for key, value in entries if key != "model" or isinstance(value, str)}
    if file := layout_file(path):
        stated = lower_keys(read_yaml(file))
        require(stated.keys() <= {*_STATED}, f"{file}: for a torchvision model, its keys are {', '.join(_STATED)}")
        known = str(stated.get("model", next(iter(_ARCHITECTURES)))) in _ARCHITECTURES
        require(known, f"{file}: its model should be one of {', '.join(_ARCHITECTURES)}")
        settings |= stated
    return settings


def _side(given: Any) -> int:
    """Of several sizes to train at, torchvision predicts at the last."""
    side = whole(given[-1] if isinstance(given, list | tuple) else given)
    if not 32 <= side <= 16_384:
        raise ValueError(f"an input size should be from 32 to 16,384, not {side}")
    return side


def _built(architecture: str, classes: int, sizes: dict[str, int], state: dict[str, Tensor]) -> Any:
    sizes = {} if architecture.startswith("ssd") else sizes
    model: Any = get_model(architecture, weights=None, weights_backbone=None, num_classes=classes, **sizes)
    if architecture.startswith("ssdlite") and not _takes(model, state):
        # Its default backbone has a wider tail, which the builder makes only when it downloads weights for it.
        norm = partial(torch.nn.BatchNorm2d, eps=0.001)
        model.backbone = ssdlite._mobilenet_extractor(mobilenet_v3_large(norm_layer=norm), 0, norm)
        widths = _utils.retrieve_out_channels(model.backbone, (320, 320))
        anchors = [6] * 6
        model.head = ssdlite.SSDLiteHead(widths, anchors, classes, norm)
    return model


def _takes(model: Any, state: dict[str, Tensor]) -> bool:
    # Checkpoints that began from pretrained weights have frozen BatchNorm, which counts no batches.
    counters = {key: value for key, value in model.state_dict().items() if key.endswith("num_batches_tracked")}
    try:
        model.load_state_dict(counters | state)
    except RuntimeError:
        return False
    return True


def _names(path: Path, settings: dict[str, Any], architecture: str, classes: int) -> list[str]:
    held = (settings.get(key) for key in ("names", "classes", "class_names"))
    names: Any = next((each for each in held if isinstance(each, list | tuple | dict) and each), None)
    names = names or ((listed := names_file(path)) and read_lines(listed))
    if not names and classes == _COCO_CLASSES:
        return list(next(iter(get_model_weights(architecture))).meta["categories"])
    require(names, f"{path}: holds no class names; list them, one a line, in {path.stem}.names beside it")
    with located(f"{path}, its class names"):
        names = listed_names(names)
    require(classes - len(names) in (0, 1), f"{path}: has {classes} outputs, but {len(names)} class names")
    return ["__background__"] * (classes - len(names)) + [*names]
