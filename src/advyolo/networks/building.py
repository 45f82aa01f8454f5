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
drawing = threading.RLock()  # layers draw their first weights from PyTorch's one global generator


def is_name(model: object) -> bool:
    """Whether a model is given by name rather than as a path. A name has no dot, slash or colon."""
    return isinstance(model, str) and not set(model) & set("./\\:") and not Path(model).exists()


def canonical(name: str) -> str:
    """A model's full name. The paper's short forms, such as `v5su` and `11m`, will do."""
    for candidate in (name.lower(), f"yolo{name.lower()}"):
        if candidate in NAMES or candidate.startswith(backbones.PREFIX):
            return candidate
    raise unknown("model", name, NAMES)


def build(name: str, names: Sequence[str]) -> Network:
    """An untrained network for these classes."""
    with drawing:
        return _built(canonical(name), names)


def _built(name: str, names: Sequence[str]) -> Network:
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
    names = network.names
    return tuple(str(name) for name in ([names[key] for key in sorted(names)] if isinstance(names, dict) else names))


def _stock(name: str, classes: int) -> Network:
    description = upstream.yaml_model_load(f"{name}.yaml")
    return upstream.DetectionModel(description, nc=classes, verbose=False)


def _fuse_blocks(network: Network, fusion: str, scale: str) -> None:
    """Give each C2f of YOLOv8 two siblings, as deep as YOLOv5 and YOLO11 make them at that place."""
    places = [layer for layer in network.model if isinstance(layer, upstream.C2f)]
    c3_depth = 0.67 if scale == "m" else 0.33
    for place, c2f in enumerate(places):
        inputs = c2f.cv1.conv.in_channels
        outputs = c2f.cv2.conv.out_channels
        repeats = math.ceil(round((3, 6, 9, 3, 3, 3, 3, 3)[place] * c3_depth, 1))
        c3 = upstream.C3(inputs, outputs, repeats, shortcut=place < 4)
        c3k2 = upstream.C3k2(inputs, outputs, 1, c3k=scale == "m" or place in (2, 3, 7), e=0.25 if place < 2 else 0.5)
        replace_layer(network, c2f, FusedBlock([c3, c2f, c3k2], outputs, fusion))


def _swap_backbone(network: Network, backbone: backbones.Backbone) -> None:
    """Layers keep their places, by which the neck finds them: the three stages that it reads become taps."""
    *layers, _pooling = network.model[: len(network.yaml["backbone"])]
    stages = [layer for layer in layers if isinstance(layer, upstream.C2f)][-3:]
    for layer in layers:
        replace_layer(network, layer, nn.Identity() if layer.i else backbone)
    for level, (stage, channels) in enumerate(zip(stages, backbone.channels, strict=True)):
        stage.f = 0
        replace_layer(network, stage, backbones.Tap(level, channels, stage.cv2.conv.out_channels))
    network.save.append(0)


def replace_layer(network: Network, old: Any, new: nn.Module) -> None:
    for wiring in ("i", "f", "type", "np"):
        setattr(new, wiring, getattr(old, wiring, None))
    network.model[old.i] = new
