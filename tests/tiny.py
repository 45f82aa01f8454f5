"""Tiny untrained detectors whose outputs vary with the image, and checks that hold for every adapter."""

import cv2
import numpy as np
import torch
from helpers import FAST, mean_ap

import advyolo
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.core.boxes import Boxes, overlaps
from advyolo.core.classes import ClassLink
from advyolo.detectors.base import Source, as_batch
from advyolo.networks import upstream

NAMES = ("airplane", "storage tank", "ship")
SIDE = 96
HEADS = {  # the head's arguments, and what else its description needs
    "Detect": (["nc"], {}),
    "OBB": (["nc", 1], {}),
    "Segment": (["nc", 4, 8], {}),
    "Pose": (["nc", [2, 3]], {"kpt_shape": [2, 3]}),
    "v10Detect": (["nc"], {}),
    "Detect26": (["nc"], {"end2end": True, "reg_max": 1}),
    "OBB26": (["nc", 1], {"end2end": True, "reg_max": 1}),
    "Segment26": (["nc", 4, 8], {"end2end": True, "reg_max": 1}),
    "Pose26": (["nc", [2, 3]], {"end2end": True, "reg_max": 1, "kpt_shape": [2, 3]}),
    "RTDETRDecoder": (["nc", 16, 20, 2, 2, 1, 16], {}),
}


def texture(width=SIDE, height=SIDE, seed=0):
    rng = np.random.default_rng(seed)
    octaves = [cv2.resize(rng.uniform(-60, 60, (side, side, 3)), (width, height)) for side in (3, 9, 27)]
    return (128 + sum(octaves)).clip(0, 255).astype(np.uint8)


def calibrate(network, run, side=SIDE):
    """An untrained network's signal dies out; set BatchNorm from images, so that its outputs vary."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        run(as_batch([texture(side, side, seed) for seed in range(4)], "cpu") / 255)
    return network.eval()


def tiny_yolo(head="Detect", classes=3, channels=3):
    from ultralytics.nn import tasks

    torch.manual_seed(0)
    arguments, more = HEADS[head]
    down, up = [-1, 1, "Conv", [16, 3, 2]], [-1, 1, "nn.Upsample", [None, 2, "nearest"]]
    description = more | {
        "nc": classes,
        "channels": channels,
        "backbone": [down, down, down, [-1, 1, "C2f", [16]], down, down],
        "head": [up, [[-1, 4], 1, "Concat", [1]], [[3, 7, 5], 1, head.replace("Detect26", "Detect"), arguments]],
    }
    kinds = {"OBB": tasks.OBBModel, "Seg": tasks.SegmentationModel, "Pos": tasks.PoseModel}
    kind = upstream.RTDETRDetectionModel if "DETR" in head else kinds.get(head[:3], upstream.DetectionModel)
    network = kind(description, ch=channels, verbose=False)
    network.names, network.args = dict(enumerate((*NAMES, "d")[:classes])), {"imgsz": SIDE}
    for key, weight in network.named_parameters():
        if "cv3" in key and key.endswith(".2.bias"):
            weight.data.fill_(-2)
        elif "cv2" in key and key.endswith(".2.bias") and len(weight) == 64:
            weight.data.copy_(-torch.arange(16).repeat(4) / 2)  # boxes of a few cells
    return calibrate(network, lambda x: network(x[:, :channels]))


def saved(network, path):
    """As Ultralytics' trainer leaves it."""
    task = type(network).__name__.lower().removesuffix("model").removesuffix("ation")
    task = task if task in ("obb", "segment", "pose") else "detect"
    torch.save({"model": network, "train_args": {"imgsz": SIDE, "task": task}}, path)
    return path


def exported(network, folder, **options):
    from ultralytics import YOLO

    return folder / YOLO(saved(network, folder / "export.pt")).export(format="onnx", simplify=False, **options)


def assert_among(theirs, ours, count=10, closely=1e-3, iou=0.99):
    """Their best detections are among ours, which may also hold second labels of a box."""
    theirs = theirs[theirs.areas > 1][:count]
    assert len(theirs) >= min(count, 3)
    if theirs.corners is None:
        alike = overlaps(theirs, ours) > iou
    else:  # whichever corner each begins at
        gaps = np.abs(theirs.corners[:, None, :, None] - ours.corners[:, None]).max(-1).min(-1).max(-1)
        alike = gaps < (1 - iou) * theirs.sides.max(1, keepdims=True)
    alike &= theirs.labels[:, None] == ours.labels
    assert (alike & np.isclose(theirs.scores[:, None], ours.scores, atol=closely)).any(1).all()


class Reversed(Source):
    """A source whose gradients have the wrong sign."""

    def __init__(self, inner):
        self.inner, self.imgsz, self.device, self.resizes = inner, inner.imgsz, inner.device, inner.resizes

    def __call__(self, images):
        return self.inner(2 * images.detach() - images)


def under_attack(loaded, source, image, eps, attack="auto-white-box"):
    """The share left of the mAP against the detector's own best clean detections, and of its ten best scores."""
    (clean,) = loaded.predict([image])
    best = clean[clean.areas > 16][:4]
    truth = Boxes.of(best.xyxy, best.labels, corners=best.corners)
    member = LinkedSource(source, ClassLink(loaded.names, loaded.names))
    (result,) = perturb(advyolo.preset(attack, eps, 5), [member], [image], [truth])
    assert result.gradients_work
    (found,) = loaded.predict([result.pixels])
    return mean_ap([found], [truth]) / mean_ap([clean], [truth]), found.scores[:10].sum() / clean.scores[:10].sum()


def assert_loses_map(loaded, image, picks_queries=False):
    """An untrained network is upset by any change, so the attack must also beat its own opposite.

    One that picks its queries by rank loses its mAP to the opposite too, so there its scores must show the sign.
    """
    sources = (source := loaded.source(FAST)), Reversed(source)
    left, opposite = ([under_attack(loaded, each, image, eps)[0] for eps in (1, 2, 4)] for each in sources)
    assert min(left) < 0.3, left
    if picks_queries:
        left, opposite = (
            [under_attack(loaded, each, image, eps, "tog-vanish")[1] for eps in (1, 2)] for each in sources
        )
        assert max(left) < 1 < min(opposite), (left, opposite)
    assert np.mean(left) < np.mean(opposite) - 0.05, (left, opposite)
