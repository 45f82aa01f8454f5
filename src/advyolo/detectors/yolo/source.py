"""A frozen YOLO network as a source."""

import copy
from typing import Any

import torch
from torch import Tensor

from advyolo.core.pixels import canvas
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Source
from advyolo.detectors.cpu_layers import mend_norms, tune_for_cpu
from advyolo.detectors.yolo.head_output import HeadOutput
from advyolo.detectors.yolo.passes import AnchoredPass, DetrPass, OwnForwardPass, TowersPass, YoloPass
from advyolo.detectors.yolo.sparse import can_run_sparsely
from advyolo.networks import upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.building import Network, input_channels
from advyolo.networks.loss import TrainingLoss


def frozen(network: Network) -> Network:
    """Make a network one that only predicts, with its dense head, as Ultralytics does by default."""
    head = network.model[-1]
    if isinstance(head, upstream.Detect) and getattr(head, "cv2", None) is not None:
        head.end2end = False
    return network.eval().requires_grad_(False)


def folded(network: Network) -> Network:
    """Freeze a network, fold its BatchNorm layers into its convolutions, and put the channels last in memory."""
    network = frozen(network).fuse(verbose=False)
    mend_norms(network)
    return network.requires_grad_(False).to(memory_format=torch.channels_last)


def placed(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """Move a folded network to a device and dtype, with the layers that are fastest there."""
    if device.type == "cpu":
        tune_for_cpu(network, dtype)
    return network.to(device, dtype)


class YoloSource(Source):
    """Runs a network layer by layer, so that a pass can stop at the backbone or skip parts of the head.

    Given `own_output`, the form of what the network returns, it calls the network's own forward pass instead. That
    serves heads and wiring that are not Ultralytics'. With `single_class`, each box has one logit, its best.
    """

    def __init__(
        self, network: Network, imgsz: int, own_output: HeadOutput | None = None, single_class: bool = False
    ) -> None:
        weight = next(network.parameters())
        self.network = network
        self.imgsz = imgsz
        self.own_output = own_output
        self.single_class = single_class
        self.device = weight.device
        self.dtype = weight.dtype
        self.head = network.model[-1]
        self.backbone_depth = len(network.yaml["backbone"])
        self.is_grey = input_channels(network) == 1
        # RT-DETR stretches each image to a square, where YOLO pads it.
        self.stretches = own_output.in_fractions if own_output else isinstance(self.head, upstream.RTDETRDecoder)
        self.resizes = self.stretches
        self.square = canvas((imgsz, imgsz), 32)
        self.stride = 1 if self.stretches else int(network.stride.max())

    @property
    def needs_nms(self) -> bool:
        """Whether an object has many boxes."""
        if self.own_output:
            return self.own_output.needs_nms
        return not self.stretches and not getattr(self.head, "end2end", False)

    @unlocked_property
    def is_sparse(self) -> bool:
        """Whether boxes are computed only near objects. A GPU runs the whole tower before the host could list those."""
        is_upright = isinstance(self.head, upstream.Detect) and not isinstance(self.head, upstream.OBB)
        return self.device.type == "cpu" and is_upright and all(map(can_run_sparsely, self.tower("cv2")))

    @unlocked_property
    def loss(self) -> TrainingLoss:
        """The loss that the network was trained with."""
        return TrainingLoss(self.network)

    def tower(self, name: str) -> Any:
        """Return the head's layers for each level: `cv2` gives boxes, `cv3` classes and `cv4` angles."""
        return getattr(self.head, f"one2one_{name}" if self.head.end2end else name)

    def resized(self, imgsz: int) -> "YoloSource":
        """Return the same network at another input size."""
        return YoloSource(self.network, imgsz, self.own_output, self.single_class)

    def cast(self, dtype: torch.dtype) -> "YoloSource":
        """Return a copy that computes in another dtype."""
        network = placed(copy.deepcopy(self.network), self.device, dtype)
        return YoloSource(network, self.imgsz, self.own_output, self.single_class)

    def __call__(self, images: Tensor) -> YoloPass:
        """Prepare the kind of pass that suits the network's head."""
        if self.own_output:
            return OwnForwardPass(self, images)
        if self.stretches:
            return DetrPass(self, images)
        if isinstance(self.head, AnchoredHead):
            return AnchoredPass(self, images)
        return TowersPass(self, images)
