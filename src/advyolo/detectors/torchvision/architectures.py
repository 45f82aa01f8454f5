"""Building the torchvision detector that a set of weights belongs to: a stock one, or one of TorchGeo's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn
from torchvision.models import get_model, mobilenet_v3_large
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet, ssdlite
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

State = dict[str, Tensor]

_RCNN = "roi_heads.box_predictor.cls_score.weight"
_DENSE = "head.classification_head.cls_logits.weight"
# Each stock builder, the weight whose length tells its classes, and that weight's rows for each class.
STOCK = {
    "fasterrcnn_resnet50_fpn": (_RCNN, 1),
    "fasterrcnn_resnet50_fpn_v2": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_fpn": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_320_fpn": (_RCNN, 1),
    "retinanet_resnet50_fpn": (_DENSE, 9),
    "retinanet_resnet50_fpn_v2": (_DENSE, 9),
    "fcos_resnet50_fpn": (_DENSE, 1),
    "ssd300_vgg16": ("head.classification_head.module_list.0.weight", 4),
    "ssdlite320_mobilenet_v3_large": ("head.classification_head.module_list.0.1.weight", 6),
}
CLASSIFIERS = sorted({weight for weight, _ in STOCK.values()})
TORCHGEO_MODELS = ("faster-rcnn", "mask-rcnn", "fcos", "retinanet")
TORCHGEO_BACKBONES = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
)
_PYRAMID_CHANNELS = 256
# The anchors' sides on each level of TorchGeo's one-stage models.
_FCOS_ANCHORS = ((8,), (16,), (32,), (64,), (128,), (256,))
_RETINANET_ANCHORS = ((16, 20, 25), (32, 40, 50), (64, 80, 101), (128, 161, 203), (256, 322, 406), (512, 645, 812))


def stock_models(state: State, first: object) -> Iterator[tuple[str, int, Any]]:
    """Yield each stock builder that the weights may be of, with its number of classes and an untrained model.

    The builder named `first` comes first, since some have weights of the same shapes.
    """
    for builder in sorted(STOCK, key=lambda name: name != first):
        weight, rows = STOCK[builder]
        classes = len(state.get(weight, ())) // rows
        if classes:
            model = get_model(builder, weights=None, weights_backbone=None, num_classes=classes)
            yield builder, classes, model
            if builder.startswith("ssdlite"):
                yield builder, classes, _with_wide_tail(model, classes)


def _with_wide_tail(model: Any, classes: int) -> Any:
    """Give SSDlite the backbone that its builder makes only when it downloads weights for it, which is the default."""
    norm = partial(nn.BatchNorm2d, eps=0.001)
    features = mobilenet_v3_large(norm_layer=norm).features
    model.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(features, c4_pos=13, norm_layer=norm)
    model.head = ssdlite.SSDLiteHead([672, 960, 512, 256, 256, 128], [6] * 6, classes, norm)
    return model


def torchgeo_model(state: State, backbone: str) -> tuple[int, Any]:
    """Return the number of classes and an untrained model, as TorchGeo's detection task builds it for these weights.

    Its Faster R-CNN is torchvision's on any ResNet. Its FCOS and RetinaNet have one more level, and smaller anchors.
    """
    pyramid = partial(resnet_fpn_backbone, backbone_name=backbone, weights=None)
    if _RCNN in state:
        classes = len(state[_RCNN])
        return classes, FasterRCNN(pyramid(), classes)
    rows = len(state.get(_DENSE, ()))
    if "head.regression_head.bbox_ctrness.weight" in state:
        sizes: Any = _FCOS_ANCHORS
        anchors = AnchorGenerator(sizes, tuple((1.0,) for _ in sizes))
        last_levels = LastLevelP6P7(_PYRAMID_CHANNELS, _PYRAMID_CHANNELS)
        return rows, FCOS(pyramid(extra_blocks=last_levels), rows, anchor_generator=anchors)
    sizes = _RETINANET_ANCHORS
    anchors = AnchorGenerator(sizes, tuple((0.5, 1.0, 2.0) for _ in sizes))
    classes = max(1, rows // 9)
    head = RetinaNetHead(_PYRAMID_CHANNELS, 9, classes, norm_layer=partial(nn.GroupNorm, 32))
    last_levels = LastLevelP6P7(512 if backbone in ("resnet18", "resnet34") else 2048, _PYRAMID_CHANNELS)
    return classes, RetinaNet(pyramid(extra_blocks=last_levels), classes, anchor_generator=anchors, head=head)


def load_weights(model: Any, state: State) -> bool:
    """Load weights into a model, and say whether all of them fitted."""
    # Checkpoints that began from pretrained weights have frozen BatchNorm, which counts no batches.
    counters = {key: value for key, value in model.state_dict().items() if key.endswith("num_batches_tracked")}
    try:
        model.load_state_dict(counters | state)
    except RuntimeError:
        return False
    return True
