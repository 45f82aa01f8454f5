"""Starting a network from trained ones."""

import re

import torch
from torch import Tensor, nn

from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.networks import upstream
from advyolo.networks.block import FusedBlock
from advyolo.networks.building import Network, class_names, replace_layer

_BRANCH_TYPES = (upstream.C3, upstream.C2f, upstream.C3k2)
_SAME_ARCHITECTURE = 0.8  # the share of a network's weights for which such a donor has one
_CLASS_LAYER = re.compile(r"model\.\d+\.(one2one_)?cv3\.\d+\.2\.(weight|bias)")  # the last of a class tower
_OTHER_BRANCHES = 0.1  # what the fusion's random weights are scaled by
_UNLIKELY = -7.0  # the logit at which a new class starts


def warm_start(network: Network, donor: Network, path: object) -> None:
    """Copy what `donor` has learnt into `network`.

    A donor of the same architecture gives every layer. A stock donor gives AdvYOLO the branch of its own kind, and
    YOLOv8, whose skeleton AdvYOLO has, gives the skeleton too.
    """
    blocks = [layer for layer in network.model if isinstance(layer, FusedBlock)]
    donated = [layer for layer in donor.model if type(layer) in _BRANCH_TYPES]
    if not (blocks and donated):
        share = len(_fitting_weights(network, donor)) / len(network.state_dict())
        require(share > _SAME_ARCHITECTURE, f"{path}: is of another architecture than the model to train")
        _copy_layers(network, donor)
        return
    require(len(donated) == len(blocks), f"{path}: AdvYOLO starts from YOLOv5u, YOLOv8 or YOLO11 checkpoints")
    branch = _BRANCH_TYPES.index(type(donated[0]))
    for block, layer in zip(blocks, donated, strict=True):
        _copy_overlap(block.branches[branch], layer)
    if type(donated[0]) is upstream.C2f:
        _copy_layers(network, donor)
        for block in blocks:
            _favour(block, branch)


def give_plain_head(network: Network, link: ClassLink) -> None:
    """Make an Ultralytics model of any task a plain detector of the data's classes.

    It keeps its box and class towers, and what it knows of each class that the data has too.
    """
    old = network.model[-1]
    widths = [1] * len(old.stride)  # of towers that are replaced at once
    head = upstream.Detect(len(link.data_names), old.reg_max, end2end=False, ch=widths)
    head.stride = old.stride
    has_dense_towers = old.cv2 is not None  # fusing may have left only the NMS-free ones
    head.cv2 = old.cv2 if has_dense_towers else old.one2one_cv2
    head.cv3 = old.cv3 if has_dense_towers else old.one2one_cv3
    old_classes = torch.from_numpy(link.from_data)
    is_known = old_classes >= 0
    for tower in head.cv3:
        last = nn.Conv2d(tower[-1].in_channels, head.nc, 1)
        nn.init.constant_(last.get_parameter("bias"), _UNLIKELY)
        for ours, theirs in zip(last.parameters(), tower[-1].parameters(), strict=True):
            ours.data[is_known] = theirs.data[old_classes[is_known]]
        tower[-1] = last
    replace_layer(network, old, head)
    network.__class__ = upstream.DetectionModel  # which decides the loss
    network.names = dict(enumerate(link.data_names))
    network.nc = head.nc


def _fitting_weights(network: Network, donor: Network) -> dict[str, Tensor]:
    """Return the donor's weights for which the network has one of the same name and shape."""
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    return {key: value for key, value in donor.state_dict().items() if shapes.get(key) == value.shape}


def _copy_layers(network: Network, donor: Network) -> None:
    """Copy the weights that fit. The layers that score the classes are left out if the classes differ."""
    weights = _fitting_weights(network, donor)
    if class_names(network) != class_names(donor):
        weights = {key: value for key, value in weights.items() if not _CLASS_LAYER.fullmatch(key)}
    network.load_state_dict(weights, strict=False)


def _copy_overlap(branch: nn.Module, layer: nn.Module) -> None:
    """Copy the channels that both have, since YOLOv5 and YOLO11 differ from the skeleton in some widths."""
    theirs = layer.state_dict()
    for key, ours in branch.state_dict().items():
        if key in theirs:
            shared = tuple(slice(min(lengths)) for lengths in zip(ours.shape, theirs[key].shape, strict=True))
            ours[shared] = theirs[key][shared]


@torch.no_grad()
def _favour(block: FusedBlock, branch: int) -> None:
    """Let the fusion start by passing on the branch that the skeleton was trained with."""
    if block.weights is not None:
        block.weights[branch] = 2.0
    if isinstance(block.mix, upstream.Conv):
        weight = block.mix.conv.weight
        channels = len(weight)
        centre = weight.shape[-1] // 2
        first = branch * channels if block.weights is None else 0
        weight *= _OTHER_BRANCHES
        weight[:, first : first + channels, centre, centre] += torch.eye(channels)
