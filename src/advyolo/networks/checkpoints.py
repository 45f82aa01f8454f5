"""Reading and writing networks. Nothing in a file is ever run."""

import copy
import hashlib
import io
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import safetensors
import safetensors.torch
import torch

from advyolo.core.errors import InputError, first_line, require
from advyolo.core.files import PathLike, existing, file_digest, write
from advyolo.networks import backbones, other_formats, pickles, upstream
from advyolo.networks.building import STOCK, Network, build, class_names, input_channels, task_of
from advyolo.networks.stray_layers import stray_layers

FORMAT = 1
LOADED = "the loaded model"  # what messages call a model that is no file
_DESCRIPTION_KEY = "advyolo"
_RUNS_OWN_FILE = re.compile(r"(last|best|epoch\d+)\.pt", re.IGNORECASE)
_ALWAYS_PRETRAINED = ("8.0.", "8.1.", "8.2.", "8.3.")  # releases that began from a given file even if told not to
_WITH_ITS_CODE = (
    f"{other_formats.THROUGH_PYTHON} defines those layers and sets NAME = ultralytics.YOLO(path), "
    "or export it to ONNX where it was trained"
)
Stored = Path | torch.nn.Module  # a file, or an `ultralytics.YOLO` or its network


@dataclass
class Checkpoint:
    """A network and what is known of it. `model` is its name for `build`, unless another trainer wrote it."""

    network: Network
    model: str | None
    imgsz: int = 640
    training: dict[str, Any] = field(default_factory=dict)
    single_class: bool = False  # trained with `single_cls=True`, so that its class names mean nothing

    @property
    def base(self) -> str | None:
        """The name of the pretrained file that it began from, if it says."""
        return _file_name(self.training.get("base"))


def save(checkpoint: Checkpoint, path: Path) -> None:
    """Write a stock network as an Ultralytics checkpoint, and one of ours as safetensors with a description."""
    network = copy.deepcopy(checkpoint.network).cpu().to(memory_format=torch.contiguous_format).eval()
    description = {
        "format": FORMAT,
        "model": checkpoint.model,
        "names": class_names(network),
        "imgsz": checkpoint.imgsz,
        "training": checkpoint.training,
    }
    metadata = {_DESCRIPTION_KEY: json.dumps(description)}
    if checkpoint.model is not None and checkpoint.model not in STOCK:
        write(path, safetensors.torch.save(network.state_dict(), metadata))
        return
    network.args = {"task": task_of(network), "imgsz": checkpoint.imgsz}
    if checkpoint.single_class:
        network.args["single_cls"] = True
    for private in ("criterion", "pt_path"):
        vars(network).pop(private, None)
    content = {"model": network, "epoch": -1, "train_args": network.args, "version": upstream.VERSION}
    buffer = io.BytesIO()
    torch.save(content | metadata, buffer)
    write(path, buffer.getvalue())


def load(origin: Stored) -> Checkpoint:
    """Read a checkpoint of ours or of Ultralytics', or copy a loaded model. Its network is in float32, on the CPU."""
    checkpoint = _copied(origin) if isinstance(origin, torch.nn.Module) else _read(origin)
    checkpoint.network.cpu().float().eval()
    if checkpoint.model is None:
        _refuse_stray_layers(checkpoint, LOADED if isinstance(origin, torch.nn.Module) else origin)
    return checkpoint


def stored(given: PathLike | torch.nn.Module) -> Stored:
    """Return a loaded model as it is, or the absolute path of a file. A `YOLO` around an export stands for its file.

    Around TorchScript it stays as it is, since it shows that the user trusts that file's code.
    """
    if isinstance(given, torch.nn.Module):
        export = exported_file(given)
        if export is None or other_formats.is_torchscript(export):
            return given
        given = export
    path = existing(given).absolute()
    is_part_of_openvino = path.suffix.lower() in (".xml", ".bin") and (path.parent / "metadata.yaml").is_file()
    return path.parent if is_part_of_openvino else path


def exported_file(loaded: torch.nn.Module) -> Path | None:
    """Return the export that an `ultralytics.YOLO` was made from, or None if it holds a network."""
    file = getattr(loaded, "model", None)
    return Path(file) if isinstance(file, str | Path) else None


def classes_in(origin: Stored) -> tuple[str, ...]:
    """Return the class names of a checkpoint. A backbone has none."""
    return () if backbones.is_backbone(origin) else class_names(load(origin).network)


def weights_digest(origin: Stored) -> str:
    """Return the SHA-256 of a file, or of a loaded model's weights."""
    if isinstance(origin, Path):
        return file_digest(origin)
    # Copies, since safetensors refuses weights that two layers share.
    weights = {key: value.clone(memory_format=torch.contiguous_format) for key, value in origin.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()


def is_foreign(path: Path) -> bool:
    """Tell whether a file is one of PyTorch's that names none of Ultralytics' classes."""
    try:
        return pickles.is_pickle(path) and not any(name.startswith("ultralytics") for name in pickles.named_in(path))
    except Exception:  # `load` words the error
        return False


def base_in(arguments: dict[str, Any], version: str = "") -> str | None:
    """Find the pretrained file in the arguments of Ultralytics' trainer. A run's own `last.pt` is not one."""
    pretrained = arguments.get("pretrained")
    if pretrained is False and not version.startswith(_ALWAYS_PRETRAINED):
        return None
    for given in pretrained, arguments.get("model"):
        name = _file_name(given)
        if name and name.lower().endswith(".pt"):
            return None if _RUNS_OWN_FILE.fullmatch(name) else name
    return None


def _file_name(given: object) -> str | None:
    """Return the last part of a path with either kind of slash, or None for what is no path."""
    if not isinstance(given, str | PurePath):
        return None
    return PureWindowsPath(given).name or None


def _read(path: Path) -> Checkpoint:
    """Read either kind of checkpoint, which their first bytes tell apart."""
    try:
        return _read_ultralytics(path) if pickles.is_pickle(path) else _read_ours(path)
    except Exception as error:  # the unpickler and safetensors raise nearly anything on a wrong file
        other_formats.refuse_if_known(path)
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: not a detector checkpoint that can be read safely ({first_line(error)})") from error


def _read_ours(path: Path) -> Checkpoint:
    """Build the network that a safetensors file describes, and fill it with the file's weights."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        require(_DESCRIPTION_KEY in metadata, f"{path}: holds tensors, but no description of an advyolo network")
        description = _description(path, metadata[_DESCRIPTION_KEY])
        network = build(description["model"], description["names"])
        network.load_state_dict({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    return Checkpoint(network, description["model"], description["imgsz"], description["training"])


def _read_ultralytics(path: Path) -> Checkpoint:
    """Unpickle the network in a file, and refuse it if any of its classes is not installed."""
    content = pickles.read(path)
    if type(content) is not dict:  # as `torch.save(model)` leaves it
        content = {"model": content}
    network = content.get("ema")
    if network is None:
        network = content.get("model")
    network = _children(network).get("student_model", network)  # of a run with distillation
    if kind := pickles.stood_for(network):
        raise InputError(f"{path}: holds a {kind}, {_advice_on_whole_model(kind)}")
    if network is None or not isinstance(network, upstream.DetectionModel):
        raise InputError(f"{path}: holds no Ultralytics detection model")
    _children(network).pop("criterion", None)
    vars(network).pop("criterion", None)
    for layer in network.modules():
        for child in _children(layer).values():
            if kind := pickles.stood_for(child):
                raise InputError(f"{path}: has a layer of the class {kind}, whose code it lacks; {_WITH_ITS_CODE}")
    return _described(path, network, content)


def _children(layer: object) -> dict[str, Any]:
    """Return the dictionary in which a layer, or a stand-in for one, keeps its layers."""
    return getattr(layer, "_modules", {})


def _advice_on_whole_model(kind: str) -> str:
    """Say how to go on with a model that was pickled as an object of a class that we do not make."""
    if kind.startswith("models.yolo."):
        return (
            "from the original YOLOv5 repository or a fork of it, which only its own code can run; "
            "export it to ONNX with that repository's export.py"
        )
    if kind.startswith("torchvision."):
        return "pickled whole; save its state_dict() instead, or in Python use advyolo.from_torchvision"
    return f"which only its own code can run; export it to ONNX, or {other_formats.THROUGH_PYTHON} loads it as NAME"


def _copied(loaded: Any) -> Checkpoint:
    """Copy the network of an `ultralytics.YOLO`, or such a network itself."""
    if export := exported_file(loaded):
        raise InputError(f"{export}: is an export; give the checkpoint that it was made from")
    network = loaded if isinstance(loaded, upstream.DetectionModel) else getattr(loaded, "model", None)
    if not isinstance(network, upstream.DetectionModel):
        raise InputError(f"a {type(loaded).__name__} is no Ultralytics detector; wrap it with advyolo.from_module")
    content = getattr(loaded, "ckpt", None)
    if not content:
        # Loading replaced the file that the network began from with its own, so that argument is dropped.
        content = {"train_args": pickles.entries(getattr(network, "args", {})) | {"model": None}}
    return _described(LOADED, copy.deepcopy(network), content)


def _described(where: object, network: Network, content: dict[str, Any]) -> Checkpoint:
    """Make a checkpoint from a network and the other entries of its Ultralytics file."""
    arguments = pickles.entries(content.get("train_args", {})) or pickles.entries(getattr(network, "args", {}))
    single_class = bool(arguments.get("single_cls"))
    if _DESCRIPTION_KEY in content:
        description = _description(where, content[_DESCRIPTION_KEY])
        return Checkpoint(network, description["model"], description["imgsz"], description["training"], single_class)
    base = base_in(arguments, str(content.get("version", "8.0.")))
    imgsz = arguments.get("imgsz", 640)
    long_side = int(imgsz if isinstance(imgsz, int | float) else max(imgsz))
    return Checkpoint(network, None, long_side, {"base": base} if base else {}, single_class)


def _description(where: object, text: str) -> dict[str, Any]:
    """Parse the description that advyolo stores with a network."""
    description = json.loads(text)
    require(description["format"] <= FORMAT, f"{where}: written by a newer advyolo (format {description['format']})")
    return description


def _refuse_stray_layers(checkpoint: Checkpoint, where: object) -> None:
    """Refuse a network that was trained with an edited copy of one of its classes."""
    network = checkpoint.network

    def run() -> None:
        side = -(-checkpoint.imgsz // 64) * 64
        with suppress(Exception):  # if it stops early, the layers that it did not reach count as unused
            network(torch.zeros(1, input_channels(network), side, side))

    if strays := stray_layers(network, run):
        more = f" and {len(strays) - 1} more" if len(strays) > 1 else ""
        raise InputError(
            f"{where}: has layers that are never called, {strays[0]}{more}, so it was trained with an edited "
            f"Ultralytics and would be scored wrongly; {_WITH_ITS_CODE}"
        )
