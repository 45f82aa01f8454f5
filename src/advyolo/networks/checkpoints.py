"""Reading and writing networks. Nothing in a file is ever run."""

import copy
import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import safetensors
import safetensors.torch
import torch

from advyolo.core.errors import InputError, first_line, require
from advyolo.core.files import PathLike, existing, file_digest, write
from advyolo.networks import backbones, pickles, upstream
from advyolo.networks.building import STOCK, Network, build, class_names

FORMAT = 1
_KEY = "advyolo"
_OWN_FILE = re.compile(r"(last|best|epoch\d+)\.pt", re.IGNORECASE)
_DEAF_TO_PRETRAINED = ("8.0.", "8.1.", "8.2.", "8.3.")  # releases that began from a given file even if told not to
_TASKS = ((upstream.OBB, "obb"), (upstream.Segment, "segment"), (upstream.Pose, "pose"))
_PICKLES = (b"PK\x03\x04", b"\x80\x02\x8a\x0al\xfc")  # how PyTorch's files begin, since version 1.6 and before it
_EXPORT = "which only its own code can run; export it to ONNX"
_OTHERS = {
    "models.yolo.": f"from the original YOLOv5 repository or a fork of it, {_EXPORT} with that repository's export.py",
    "torchvision.": "pickled whole; save its state_dict() instead, or in Python use advyolo.from_torchvision",
}
Stored = Path | torch.nn.Module  # a file, or an `ultralytics.YOLO` or its network


@dataclass
class Checkpoint:
    """A network and what is known of it. `model` is its name for `build`, unless another trainer wrote it."""

    network: Network
    model: str | None
    imgsz: int = 640
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def base(self) -> str | None:
        """The name of the pretrained file that it began from, if it says."""
        return _file_name(self.training.get("base"))


def save(checkpoint: Checkpoint, path: Path) -> None:
    """Stock networks as Ultralytics checkpoints; ours as safetensors with a description."""
    network = copy.deepcopy(checkpoint.network).cpu().to(memory_format=torch.contiguous_format).eval()
    description = {
        "format": FORMAT,
        "model": checkpoint.model,
        "names": class_names(network),
        "imgsz": checkpoint.imgsz,
        "training": checkpoint.training,
    }
    if checkpoint.model is not None and checkpoint.model not in STOCK:
        write(path, safetensors.torch.save(network.state_dict(), {_KEY: json.dumps(description)}))
        return
    task = next((name for kind, name in _TASKS if isinstance(network.model[-1], kind)), "detect")
    network.args = {"task": task, "imgsz": checkpoint.imgsz}
    for private in ("criterion", "pt_path"):
        vars(network).pop(private, None)
    content = {"model": network, "epoch": -1, "train_args": network.args, "version": upstream.VERSION}
    buffer = io.BytesIO()
    torch.save({**content, _KEY: json.dumps(description)}, buffer)
    write(path, buffer.getvalue())


def load(path: Stored) -> Checkpoint:
    """A checkpoint of ours or of Ultralytics', told apart by content, or a copy of a loaded one; in float32."""
    if isinstance(path, torch.nn.Module):
        return _copied(path)
    try:
        checkpoint = _load_ultralytics(path) if _is_pickle(path) else _load_ours(path)
    except InputError:
        raise
    except Exception as error:  # the unpickler and safetensors raise nearly anything on a wrong file
        raise InputError(f"{path}: not a detector checkpoint that can be read safely ({first_line(error)})") from error
    checkpoint.network.float().eval()
    return checkpoint


def stored(given: PathLike | torch.nn.Module) -> Stored:
    if isinstance(given, torch.nn.Module) and isinstance(file := getattr(given, "model", None), str | Path):
        given = file  # Ultralytics' wrapper around an export
    return given if isinstance(given, torch.nn.Module) else existing(given).absolute()


def classes_in(origin: Stored) -> tuple[str, ...]:
    return () if backbones.is_backbone(origin) else class_names(load(origin).network)


def weights_digest(origin: Stored) -> str:
    if isinstance(origin, Path):
        return file_digest(origin)
    return hashlib.sha256(
        safetensors.torch.save({k: v.contiguous() for k, v in origin.state_dict().items()})
    ).hexdigest()


def _copied(loaded: Any) -> Checkpoint:
    network = loaded if isinstance(loaded, upstream.DetectionModel) else getattr(loaded, "model", None)
    if not isinstance(network, upstream.DetectionModel):
        raise InputError(f"a {type(loaded).__name__} is no Ultralytics detector; wrap it with advyolo.from_module")
    # Loading puts the network's own file in the place of the one that it began from.
    content = getattr(loaded, "ckpt", None) or {
        "train_args": {**pickles.entries(getattr(network, "args", {})), "model": None}
    }
    return _described("the loaded model", copy.deepcopy(network).cpu().float().eval(), content)


def listed_names(names: Any) -> tuple[str, ...]:
    """Class names from a list, or from a mapping of their numbers."""
    return tuple(map(str, [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names))


def base_in(arguments: dict[str, Any], version: str = "") -> str | None:
    """The pretrained file that the arguments of Ultralytics' trainer name. One of a run's own is none."""
    pretrained = arguments.get("pretrained")
    if pretrained is False and not version.startswith(_DEAF_TO_PRETRAINED):
        return None
    names = (_file_name(given) for given in (pretrained, arguments.get("model")))
    name = next((name for name in names if name and name.lower().endswith(".pt")), None)
    return None if name is None or _OWN_FILE.fullmatch(name) else name


def _file_name(given: object) -> str | None:
    return PureWindowsPath(given).name or None if isinstance(given, str | PurePath) else None


def _input_size(arguments: dict[str, Any]) -> int:
    imgsz = arguments.get("imgsz", 640)
    return int(imgsz if isinstance(imgsz, int | float) else max(imgsz))


def is_foreign(path: Path) -> bool:
    """Whether it is a PyTorch file without any of Ultralytics' classes."""
    try:
        return _is_pickle(path) and not any(name.startswith("ultralytics") for name in pickles.named_in(path))
    except Exception:  # `load` words the error
        return False


def _is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_PICKLES[1])).startswith(_PICKLES)


def _description(path: object, text: str) -> dict[str, Any]:
    description = json.loads(text)
    require(description["format"] <= FORMAT, f"{path}: written by a newer advyolo (format {description['format']})")
    return description


def _load_ours(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        require(_KEY in metadata, f"{path}: holds tensors, but no description of an advyolo network")
        description = _description(path, metadata[_KEY])
        network = build(description["model"], description["names"])
        network.load_state_dict({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    return Checkpoint(network, description["model"], description["imgsz"], description["training"])


def _load_ultralytics(path: Path) -> Checkpoint:
    content = pickles.read(path)
    content = content if type(content) is dict else {"model": content}  # as `torch.save(model)` leaves it
    network: Any = next((content[key] for key in ("ema", "model") if content.get(key) is not None), None)
    network = getattr(network, "student_model", network)
    if kind := pickles.stood_for(network):
        advice = next((words for module, words in _OTHERS.items() if kind.startswith(module)), _EXPORT)
        raise InputError(f"{path}: holds a {kind}, {advice}")
    require(isinstance(network, upstream.DetectionModel), f"{path}: holds no Ultralytics detection model")
    for members in (network._modules, vars(network)):
        members.pop("criterion", None)
    for layer in network.modules():
        for kind in filter(None, map(pickles.stood_for, layer._modules.values())):
            raise InputError(f"{path}: has a layer of the class {kind}, {_EXPORT}")
    return _described(path, network, content)


def _described(where: object, network: Network, content: dict[str, Any]) -> Checkpoint:
    if _KEY in content:
        description = _description(where, content[_KEY])
        return Checkpoint(network, description["model"], description["imgsz"], description["training"])
    arguments = pickles.entries(content.get("train_args", {})) or pickles.entries(getattr(network, "args", {}))
    base = base_in(arguments, str(content.get("version", "8.0.")))
    return Checkpoint(network, None, _input_size(arguments), {"base": base} if base else {})
