"""The network that an audit trains from scratch, in which more steps fit than in a stock one.

It keeps YOLOv8n's early stages, which decide transfer. It lacks the neck's way back down, half the width of the last
stage, and the 3×3 convolutions of the head.
"""

from typing import Any

from torch import nn

from advyolo.networks import upstream

NAME = "yolov8n-lean"
_STAGES = ((32, 1), (64, 2), (128, 2), (128, 1))  # channels, and bottlenecks
_HEAD_CHANNELS = 64


def build(classes: int) -> Any:
    """Build the untrained network for this number of classes."""
    network = upstream.DetectionModel(_description(classes), verbose=False)
    head = network.model[-1]
    inputs = [level[0].conv.in_channels for level in head.cv2]
    for tower in head.cv2, head.cv3:  # for boxes, and for classes
        for level, channels in enumerate(inputs):
            last = nn.Conv2d(_HEAD_CHANNELS, tower[level][-1].out_channels, 1)
            tower[level] = nn.Sequential(upstream.Conv(channels, _HEAD_CHANNELS), last)
    head.bias_init()
    return network


def _description(classes: int) -> dict[str, Any]:
    """Describe the layers as Ultralytics does: each is [its inputs' places, repeats, class, arguments]."""
    backbone: list[Any] = [[-1, 1, "Conv", [16, 3, 2]]]
    for channels, depth in _STAGES:
        backbone += [[-1, 1, "Conv", [channels, 3, 2]], [-1, depth, "C2f", [channels, True]]]
    backbone.append([-1, 1, "SPPF", [128, 5]])
    neck: list[Any] = []
    for place_of_stage, channels in (6, 128), (4, 64):
        neck += [
            [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
            [[-1, place_of_stage], 1, "Concat", [1]],
            [-1, 1, "C2f", [channels]],
        ]
    head = [[15, 12, 9], 1, "Detect", ["nc"]]
    return {"nc": classes, "backbone": backbone, "head": [*neck, head]}
