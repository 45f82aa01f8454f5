"""Everything that we take from Ultralytics."""

from advyolo.networks.importing import importing_ultralytics

with importing_ultralytics():
    import ultralytics.utils.events  # RT-DETR's head would import it later, and it would then probe the network
    from ultralytics import __version__ as VERSION
    from ultralytics.nn.backends import OpenVINOBackend, TorchScriptBackend
    from ultralytics.nn.modules import C3, OBB, C2f, C3k2, Conv, Detect, Pose, RTDETRDecoder, Segment
    from ultralytics.nn.tasks import (
        DetectionModel,
        OBBModel,
        PoseModel,
        RTDETRDetectionModel,
        SegmentationModel,
        yaml_model_load,
    )
    from ultralytics.utils import DEFAULT_CFG
    from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES
    from ultralytics.utils.metrics import batch_probiou, bbox_iou, probiou
    from ultralytics.utils.ops import xywh2xyxy, xywhr2xyxyxyxy, xyxyxyxy2xywhr
    from ultralytics.utils.tal import dist2bbox, dist2rbox, rbox2dist
    from ultralytics.utils.torch_utils import initialize_weights
