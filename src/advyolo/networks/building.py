"""Building networks by name: our own, Ultralytics' stock models, and detectors on `timm`'s backbones."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from advyolo.core.errors import unknown
from advyolo.networks import backbones, lean, upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.block import FUSIONS, FusedBlock

Network = Any  # an Ultralytics model: untyped, with attributes set at run time

ADVYOLO = tuple(f"advyolo-{fusion}-{scale}" for fusion in FUSIONS for scale in "nsm")
ANCHORED = tuple(f"yolov5{scale}-anchor" for scale in "nsm")
STOCK = (
    *(f"yolov5{scale}u" for scale in "nsmlx"),
    *(f"yolov9{scale}" for scale in "tsmce"),
    *(f"yolo{family}{scale}" for family in ("v8", "v10", "11", "12", "26") for scale in "nsmlx"),
)
NAMES = (*ADVYOLO, *ANCHORED, *STOCK, lean.NAME)
SINGLE_CLASS_NAMES = ("item",)  # what Ultralytics calls the one class of a model trained with `single_cls=True`
drawing = threading.RLock()  # layers draw their first weights from PyTorch's one global generator
_TASKS = {
    "obb": (upstream.OBB, upstream.OBBModel),
    "segment": (upstream.Segment, upstream.SegmentationModel),
    "pose": (upstream.Pose, upstream.PoseModel),
}
# For the eight blocks of a network: YOLOv5's repeats at full depth, and where YOLO11's smaller scales nest a C3k.
_C3_REPEATS = (3, 6, 9, 3, 3, 3, 3, 3)
_NESTED_C3K2 = (2, 3, 7)


def is_name(model: object) -> bool:
    """Tell whether a model is given by name rather than as a path. A name has no dot, slash or colon."""
    return isinstance(model, str) and not set(model) & set("./\\:") and not Path(model).exists()


def canonical(name: str) -> str:
    """Return a model's full name. The paper's short forms, such as `v5su` and `11m`, will do."""
    for candidate in (name.lower(), f"yolo{name.lower()}"):
        if candidate in NAMES or candidate.startswith(backbones.PREFIX):
            return candidate
    raise unknown("model", name, NAMES)


def build(name: str, names: Sequence[str]) -> Network:
    """Build an untrained network for these classes."""
    with drawing:
        return _built(canonical(name), names)


def _built(name: str, names: Sequence[str]) -> Network:
    """Build the network that has this full name."""
    if name in ADVYOLO:
        _, fusion, scale = name.split("-")
        network = _stock(f"yolov8{scale}", len(names))
        _fuse_blocks(network, fusion, scale)
    elif name in ANCHORED:
        network = _stock(name.removesuffix("-anchor"), len(names))
        head = network.model[-1]
        replace_layer(network, head, AnchoredHead(len(names), [level[0].conv.in_channels for level in head.cv2]))
    elif name == lean.NAME:
        network = lean.build(len(names))
    elif name in STOCK:
        network = _stock(name.removesuffix("u"), len(names))
    else:
        network = _stock("yolov8n", len(names))
        _swap_backbone(network, backbones.Backbone(name))
    for layer in network.model:
        if not isinstance(layer, backbones.Backbone):  # whose BatchNorm has settings of its own
            upstream.initialize_weights(layer)
    network.names = dict(enumerate(names))
    return network


def class_names(network: Network) -> tuple[str, ...]:
    """Return a network's class names, in the order of its outputs."""
    return listed_names(network.names)


def listed_names(names: Any) -> tuple[str, ...]:
    """Return class names from a list, or from a mapping of their numbers."""
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return tuple(map(str, names))


def task_of(network: Network) -> str:
    """Return Ultralytics' name for what a network gives: `detect` for boxes alone, or `obb`, `segment` or `pose`."""
    head = network.model[-1]
    for task, (head_class, network_class) in _TASKS.items():
        if isinstance(head, head_class) or isinstance(network, network_class):  # a head of someone's own is neither
            return task
    return "detect"


def input_channels(network: Network) -> int:
    """Return how many channels the network's images have."""
    first = network.model[0]
    if type(first) is upstream.Conv:
        return first.conv.in_channels
    return network.yaml.get("channels", network.yaml.get("ch", 3))  # the key was renamed in Ultralytics 8.3


def _stock(name: str, classes: int) -> Network:
    description = upstream.yaml_model_load(f"{name}.yaml") | {"nc": classes}
    return upstream.DetectionModel(description, verbose=False)


def _fuse_blocks(network: Network, fusion: str, scale: str) -> None:
    """Give each C2f of YOLOv8 two siblings, as deep as YOLOv5 and YOLO11 make them at that place."""
    blocks = [layer for layer in network.model if isinstance(layer, upstream.C2f)]
    depth_multiple = 0.67 if scale == "m" else 0.33
    for place, c2f in enumerate(blocks):
        inputs = c2f.cv1.conv.in_channels
        outputs = c2f.cv2.conv.out_channels
        in_backbone = place < 4
        repeats = math.ceil(round(_C3_REPEATS[place] * depth_multiple, 1))
        c3 = upstream.C3(inputs, outputs, repeats, shortcut=in_backbone)
        is_nested = scale == "m" or place in _NESTED_C3K2
        expansion = 0.25 if place < 2 else 0.5
        c3k2 = upstream.C3k2(inputs, outputs, 1, c3k=is_nested, e=expansion)
        replace_layer(network, c2f, FusedBlock([c3, c2f, c3k2], outputs, fusion))


def _swap_backbone(network: Network, backbone: backbones.Backbone) -> None:
    """Replace YOLOv8's backbone with another.

    The neck finds layers by their places, so those are kept. The first place takes the whole backbone, the three stages
    that the neck reads become taps on it, and the others do nothing.
    """
    *layers, _pooling = network.model[: len(network.yaml["backbone"])]
    stages = [layer for layer in layers if isinstance(layer, upstream.C2f)][-3:]
    for layer in layers:
        replace_layer(network, layer, backbone if layer.i == 0 else nn.Identity())
    for level, (stage, channels) in enumerate(zip(stages, backbone.channels, strict=True)):
        stage.f = 0  # the place of its input
        replace_layer(network, stage, backbones.Tap(level, channels, stage.cv2.conv.out_channels))
    network.save.append(0)


def replace_layer(network: Network, old: Any, new: nn.Module) -> None:
    """Put a new layer in the place of an old one, with the attributes by which Ultralytics wires layers together."""
    for wiring in ("i", "f", "type", "np"):
        setattr(new, wiring, getattr(old, wiring, None))
    network.model[old.i] = new
