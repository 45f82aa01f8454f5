"""Reading a file that holds the weights of a torchvision detector, and what it says of how to run them."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.models import get_model_weights
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from advyolo.core.errors import InputError, require, unknown
from advyolo.core.parsing import located, lower_keys, read_lines, read_yaml, whole
from advyolo.core.progress import log
from advyolo.detectors.base import LUMA, by_channel
from advyolo.detectors.sidecars import as_list, layout_file, names_file, normalisation
from advyolo.detectors.torchvision import architectures
from advyolo.detectors.torchvision.architectures import STOCK, TORCHGEO_BACKBONES, TORCHGEO_MODELS, State
from advyolo.detectors.torchvision.detector import VisionDetector, from_torchvision, with_background
from advyolo.networks import pickles
from advyolo.networks.building import listed_names

_STATE_KEYS = ("model", "state_dict", "model_state_dict")
_LAYOUT_KEYS = ("model", "min_size", "max_size", "fixed_size", "mean", "std", "torchgeo", "backbone")
_NOT_FOR_BOXES = ("roi_heads.mask_", "roi_heads.keypoint_")
_STEM = "backbone.body.conv1.weight"
_COCO_CLASSES = 91
_PLAIN_SINCE = (0, 8)  # the release from which TorchGeo neither normalises nor resizes
_OLD_LIGHTNING = (2, 5)  # came out a year before that release
_OTHERWISE = "build it in your own code, and give advyolo.from_torchvision(model, names) by --target FILE.py:NAME"


class _WithoutResizing(GeneralizedRCNNTransform):
    """TorchGeo's transform, which only pads."""

    def __init__(self) -> None:
        super().__init__(min_size=0, max_size=0, image_mean=[0.0], image_std=[1.0])

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return image, target


def load(path: Path, device: torch.device) -> VisionDetector | None:
    """Rebuild the detector in a file, or return None if the file holds no weights of one of torchvision's."""
    try:
        content = pickles.read(path)
    except Exception:  # not ours to explain: the checkpoint reader words the error
        return None
    state = _weights(path, content) if isinstance(content, dict) else None
    if not state:
        return None
    settings = _settings(path, content)
    with located(path):
        builder, classes, model = _torchgeo(path, state, settings) or _stock(path, state, settings)
        model.transform = _transform(model.transform, settings)
    return from_torchvision(model.to(device), _names(path, settings, builder, classes))


def _weights(path: Path, content: dict[Any, Any]) -> State | None:
    """Find a detector's weights wherever they lie, without the prefix that a wrapper such as Lightning gave them."""
    found = {}
    for entry, part in {"": content, **content}.items():
        for key in map(str, part if isinstance(part, dict) else ()):
            for classifier in architectures.CLASSIFIERS:
                if f".{key}".endswith(f".{classifier}"):
                    found[str(entry), key.removesuffix(classifier)] = part
    places = [(entry, prefix) for entry, prefix in found if entry in _STATE_KEYS] or list(found)
    if not places:
        return None
    named = " and ".join(f"{entry} {prefix}".strip() for entry, prefix in places)
    require(len(places) == 1, f"{path}: holds several detectors, under {named}; save the state_dict() of one")
    prefix = places[0][1]
    state = {key.removeprefix(prefix): value for key, value in found[places[0]].items() if str(key).startswith(prefix)}
    return {key: value for key, value in state.items() if not key.startswith(_NOT_FOR_BOXES)}


def _settings(path: Path, content: dict[Any, Any]) -> dict[str, Any]:
    """Gather what the weights do not say: the trainer's arguments, the file's own entries, and then STEM.layout."""
    settings: dict[str, Any] = {}
    for part in (content.get("args"), content.get("hyper_parameters"), content):
        entries = pickles.entries(part).items()
        settings |= {key: value for key, value in entries if key != "model" or isinstance(value, str)}
    if isinstance(settings.get("detection_model"), str):  # TorchGeo's first name for it
        settings.setdefault("model", settings["detection_model"])
    file = layout_file(path)
    if file is None:
        return settings
    stated = lower_keys(read_yaml(file))
    require(
        stated.keys() <= set(_LAYOUT_KEYS), f"{file}: for a torchvision model, its keys are {', '.join(_LAYOUT_KEYS)}"
    )
    if "model" in stated:
        require(str(stated["model"]) in STOCK, f"{file}: its model should be one of {', '.join(STOCK)}")
    with located(file):
        for key, grey_levels in normalisation(file, stated, channels=3).items():
            stated[f"image_{key}"] = [level / 255 for level in grey_levels]
    return settings | stated


def _stock(path: Path, state: State, settings: dict[str, Any]) -> tuple[str, int, Any]:
    """Return the stock builder that the weights fit, their number of classes, and the loaded model."""
    for builder, classes, model in architectures.stock_models(state, first=settings.get("model")):
        if architectures.load_weights(model, state):
            return builder, classes, model
    raise InputError(f"{path}: its weights fit none of {', '.join(STOCK)}; {_OTHERWISE}")


def _torchgeo(path: Path, state: State, settings: dict[str, Any]) -> tuple[str, int, Any] | None:
    """Return the nearest stock builder, the number of classes, and the model as its release of TorchGeo runs it.

    Return None for a file that is not TorchGeo's.
    """
    is_stated = "torchgeo" in settings
    has_its_settings = settings.get("model") in TORCHGEO_MODELS and settings.get("backbone") in TORCHGEO_BACKBONES
    if not (is_stated or has_its_settings):
        return None
    backbone = str(settings.get("backbone", "resnet50"))
    if backbone not in TORCHGEO_BACKBONES:
        raise InputError(f"{path}: {unknown('backbone', backbone, TORCHGEO_BACKBONES)}; {_OTHERWISE}")
    channels = state[_STEM].shape[1]
    require(channels in (1, 3), f"{path}: takes {channels} channels; only RGB and grey models are supported")
    if channels == 1:
        state = state | {_STEM: state[_STEM] * by_channel(LUMA, state[_STEM])}
    classes, model = architectures.torchgeo_model(state, backbone)
    if not architectures.load_weights(model, state):
        require(not is_stated, f"{path}: its weights fit no model of TorchGeo's on a {backbone}; {_OTHERWISE}")
        return None
    if _takes_plain_images(path, settings):
        model.transform = _WithoutResizing()
    return "fasterrcnn_resnet50_fpn", classes, model


def _takes_plain_images(path: Path, settings: dict[str, Any]) -> bool:
    """Say whether a TorchGeo model is of a release that neither normalises nor resizes.

    A checkpoint records only Lightning's release, so unless the user states TorchGeo's, it is a guess that we tell.
    """
    if "torchgeo" in settings:
        release = _release(settings["torchgeo"])
        require(release, f"{path}: state TorchGeo's release as 'torchgeo: 0.8', not {settings['torchgeo']!r}")
        return release >= _PLAIN_SINCE
    lightning = _release(settings.get("pytorch-lightning_version"))
    is_recent = not lightning or lightning >= _OLD_LIGHTNING
    log.warning(
        "%s: is run as TorchGeo %s; if that is wrong, or to confirm it, write your release, such as 'torchgeo: 0.7', "
        "in %s.layout",
        path,
        "0.8 and later run it, without normalising or resizing" if is_recent else "0.7 and earlier run it, at 800 px",
        path.stem,
    )
    return is_recent


def _release(version: object) -> tuple[int, ...]:
    """Read the first two numbers of a version."""
    return tuple(map(int, re.findall(r"\d+", str(version))[:2]))


def _transform(default: Any, settings: dict[str, Any]) -> Any:
    """Return a model's transform, with the sizes and the normalisation that its settings give."""
    transform = default
    sides = {key: _side(settings[key]) for key in ("min_size", "max_size", "fixed_size") if settings.get(key)}
    if sides and not default.fixed_size:
        transform = GeneralizedRCNNTransform(
            sides.get("min_size", default.min_size[-1] or sides.get("max_size", 800)),
            sides.get("max_size", default.max_size or 1333),
            default.image_mean,
            default.image_std,
            fixed_size=(sides["fixed_size"],) * 2 if "fixed_size" in sides else None,
        )
    for key in ("image_mean", "image_std"):
        if settings.get(key) is not None:
            values = [float(value) for value in as_list(settings[key])]
            if len(values) not in (1, 3):
                raise ValueError(f"its {key} should be one value, or one for each channel")
            setattr(transform, key, values)
    return transform


def _side(given: Any) -> int:
    """Read an input size. Of several sizes to train at, torchvision predicts at the last."""
    side = whole(given[-1] if isinstance(given, list | tuple) else given)
    if not 32 <= side <= 16_384:
        raise ValueError(f"an input size should be from 32 to 16,384, not {side}")
    return side


def _names(path: Path, settings: dict[str, Any], builder: str, classes: int) -> tuple[str, ...]:
    """Name each output: from the file, from STEM.names, or else as COCO does if there are as many."""
    entries = [settings.get(key) for key in ("names", "classes", "class_names")]
    names: Any = next((entry for entry in entries if isinstance(entry, list | tuple | dict) and entry), None)
    file = names_file(path)
    if not names and file:
        names = read_lines(file)
    if not names and classes == _COCO_CLASSES:
        names = next(iter(get_model_weights(builder))).meta["categories"]
    require(names, f"{path}: holds no class names; list them, one a line, in {path.stem}.names beside it")
    with located(f"{path}, its class names"):
        return with_background(listed_names(names), classes, path)
