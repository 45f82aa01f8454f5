"""The image classifiers of `timm`, as backbones under YOLOv8's neck and head."""

from pathlib import Path
from typing import Any, TypeGuard

import safetensors.torch
import torch
from torch import Tensor, nn

from advyolo.core.errors import InputError, first_line, import_extra, require
from advyolo.core.parsing import read_json
from advyolo.networks.upstream import Conv

PREFIX = "timm-"
_STRIDES = (8, 16, 32)
_TRIAL_SIZE = 64, 96  # pixels, of an image that shows the maps' channels


class Backbone(nn.Module):
    """Takes images from 0 to 1, and gives the classifier's last map at each of YOLO's strides."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        timm = import_extra("timm", "transformers", name)
        architecture = name.removeprefix(PREFIX)
        # Only a registered name: timm would fetch any other from the hub.
        require(architecture in timm.list_models(), f"{name}: timm has no architecture of that name")
        self.body = timm.create_model(architecture, pretrained=False, num_classes=0)
        self.register_buffer("mean", torch.tensor(self.body.pretrained_cfg["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.body.pretrained_cfg["std"]).view(-1, 1, 1))
        try:
            with torch.no_grad():
                maps = self.eval()(torch.zeros(1, 3, *_TRIAL_SIZE))
        except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{name}: cannot be a backbone, which must take any image size and have maps at strides of 8, 16 and "
                "32, as a ResNet does and a vision transformer does not"
            ) from error
        self.channels = [x.shape[1] for x in maps]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the maps at strides of 8, 16 and 32."""
        maps = self.body.forward_intermediates((images - self.mean) / self.deviation, intermediates_only=True)
        by_stride = {round(images.shape[2] / x.shape[2]): x for x in maps}
        return [by_stride[stride] for stride in _STRIDES]

    def learn_from(self, folder: Path) -> None:
        """Load the weights in a folder that timm saved, and the normalisation that they were trained with."""
        try:
            weights = safetensors.torch.load_file(folder / "model.safetensors")
            missing = self.body.load_state_dict(weights, strict=False).missing_keys
            settings = _description(folder)["pretrained_cfg"]
            self.mean[:, 0, 0] = torch.tensor(settings["mean"])
            self.deviation[:, 0, 0] = torch.tensor(settings["std"])
        except (OSError, KeyError, RuntimeError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder}: not a timm model with a model.safetensors ({first_line(error)})") from error
        if missing:
            raise InputError(f"{folder}: lacks {len(missing)} of its weights, such as {missing[0]}")


class Tap(nn.Module):
    """One of the backbone's maps, at the width that the neck takes."""

    def __init__(self, level: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.level = level
        self.narrowed = Conv(inputs, outputs)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Pick this tap's map, and narrow it."""
        return self.narrowed(maps[self.level])


def is_backbone(origin: object) -> TypeGuard[Path]:
    """Tell a backbone, which timm saves as a folder, from a detector's checkpoint, which is a file."""
    return isinstance(origin, Path) and origin.is_dir()


def model_for(folder: Path) -> str:
    """Return the name of the detector that is built on this backbone."""
    return f"{PREFIX}{_description(folder)['architecture']}"


def _description(folder: Path) -> dict[str, Any]:
    """Read the `config.json` that timm saves beside the weights."""
    file = folder / "config.json"
    description = read_json(file) if file.is_file() else None
    if not (isinstance(description, dict) and isinstance(description.get("architecture"), str)):
        raise InputError(f"{folder}: is a folder, but has no config.json that names a timm architecture")
    return description
