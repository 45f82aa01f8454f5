"""Each adapter against its framework's own predictions, and as a source."""

import copy
import json
import shutil
import sys
import threading

import cv2
import numpy as np
import pytest
import torch
import torchvision
from helpers import FAST, detector, put
from hypothesis import given, strategies as st
from PIL import Image
from test_metrics import pycocotools_stats
from tiny import assert_among

import advyolo
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.core.boxes import Boxes, overlaps
from advyolo.core.classes import ClassLink
from advyolo.core.errors import InputError
from advyolo.core.runtime import in_lanes
from advyolo.detectors.base import as_batch
from advyolo.detectors.suppression import unsuppressed
from advyolo.detectors.tiling import predict_tiled
from advyolo.networks import checkpoints, pickles, upstream

NAMES = ["airplane", "storage tank", "ship"]


def ultralytics(path):
    from ultralytics import YOLO

    return YOLO(path)  # becomes RTDETR by itself for such a file


def predicted(model, image, **options):
    (result,) = model.predict(np.ascontiguousarray(image[..., ::-1]), verbose=False, **options)
    found = result.boxes if result.obb is None else result.obb
    return Boxes.of(found.xyxy, found.cls, found.conf, corners=None if result.obb is None else found.xyxyxyxy)


def assert_attackable(loaded, image, objects):
    source = loaded.source(FAST)
    member = LinkedSource(source, ClassLink(loaded.names, loaded.names[-3:]))
    for name in ("auto", "dba-ti-mi-fgsm", "i-fgsm", "osfd"):
        (result,) = perturb(advyolo.preset(name, 4, 1), [member], [image], [objects])
        assert result.gradients_work, name
        assert np.abs(result.pixels.astype(int) - image).max() == 4, name


def assert_differentiable(loaded, image):
    """One pass, which is all that a large network needs: tiny ones of its kind face whole attacks."""
    x = as_batch([image], "cpu").requires_grad_()
    output = loaded.source(torch.float32)(x)
    assert all(stage.requires_grad for stage in output.features)
    (gradient,) = torch.autograd.grad(output.training_loss([Boxes.of([20, 20, 90, 70], [1])]), x)
    assert gradient.isfinite().all() and gradient.any()
    return output.candidates.boxes[0].detach()


def calibrated(network, image):
    """An untrained network's signal dies out; set BatchNorm from a real image so that its outputs vary."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.4)
            layer.train()
    return lambda run: (run(as_batch([image, image[::-1]], "cpu") / 255), network.eval())[1]


@pytest.fixture
def image(scenes):
    return np.ascontiguousarray(cv2.resize(scenes.images[1], (250, 250))[:170])


def untrained(folder, name, image):
    torch.manual_seed(0)
    kinds = {"obb": upstream.OBBModel, "detr": upstream.RTDETRDetectionModel, "": upstream.DetectionModel}
    network = next(kind for word, kind in kinds.items() if word in name)(f"{name}.yaml", nc=3, verbose=False).eval()
    with torch.no_grad():
        calibrated(network, cv2.resize(image, (192, 192)))(network)
        for key, weight in network.named_parameters():
            if "cv3" in key and key.endswith(".2.bias"):
                weight.fill_(-3)
            elif "cv3" in key and key.endswith(".2.weight"):
                weight.mul_(0.1)  # or scores saturate, and their order is a tie
    network.names = dict(enumerate(NAMES))
    checkpoints.save(checkpoints.Checkpoint(network, None, 192), folder / "m.pt")
    return folder / "m.pt"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["yolov9t", "yolov10n", "yolo12n", "yolo26n", "yolov8n-obb", "yolo26n-obb", "yolov8n-p6", "rtdetr-l"],
)
def test_ultralytics_families(tmp_path, image, name):
    path = untrained(tmp_path, name, image)
    ours, theirs = detector(path), ultralytics(path)
    assert ours.oriented == ("obb" in name)
    found = predicted(theirs, image, conf=0.01, imgsz=192, iou=0.7)
    assert_among(found if ours.oriented else found.clipped((250, 170)), ours.predict([image])[0], 3)
    assert_differentiable(ours, image[:96, :128])


def test_clean_map_equals_pycocotools_on_ultralytics_own_predictions(world, scenes):
    model = ultralytics(world.v8)
    found = [predicted(model, image, conf=0.001) for image in scenes.images]
    expected = pycocotools_stats(found, scenes.objects)
    ours = advyolo.evaluate(world.data, world.v8)["yolov8n"]
    assert expected[1] > 0.5
    assert [ours["map"], ours["map50"]] == pytest.approx(expected[:2], abs=0.01)


def test_a_checkpoint_as_ultralytics_trainer_writes_it(world, tmp_path, image):
    network = pickles.read(world.v8)["model"]
    network.args = upstream.DEFAULT_CFG
    network.criterion = network.init_criterion()
    content = {
        "model": None,
        "ema": network.half(),
        "train_args": {"imgsz": [160, 224]},
        "best_fitness": np.float64(0.5),
    }
    torch.save(content, tmp_path / "last.pt")
    assert detector(tmp_path / "last.pt").imgsz == 224
    assert_among(
        predicted(ultralytics(tmp_path / "last.pt"), image, imgsz=224, conf=0.01),
        detector(tmp_path / "last.pt").predict([image])[0],
        3,
    )


@pytest.mark.slow
def test_an_onnx_export_with_nms_scores_as_ultralytics_predictions(world, tmp_path):
    """Both keep one label for a box, where validation keeps every label."""
    model = ultralytics(shutil.copy(world.v8, tmp_path / "export.pt"))
    exported = model.export(format="onnx", simplify=False, nms=True, conf=0.001)

    def predict(pixels):
        found = predicted(model, pixels, conf=0.001)
        return found.xyxy, found.scores, found.labels

    reference = advyolo.Function(predict, list(model.names.values()))
    ours, theirs = advyolo.evaluate(world.data, [exported, reference], limit=10).values()
    assert ours["map"] == pytest.approx(theirs["map"], abs=0.001)
    assert theirs["map"] > 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "fasterrcnn_mobilenet_v3_large_fpn",
        "fasterrcnn_resnet50_fpn",
        "retinanet_resnet50_fpn",
        "fcos_resnet50_fpn",
        "ssd300_vgg16",
        "ssdlite320_mobilenet_v3_large",
    ],
)
def test_torchvision(tmp_path, image, name):
    torch.manual_seed(0)
    sizes = {} if "ssd" in name else {"min_size": 128, "max_size": 192}
    threshold = {"box_score_thresh" if "rcnn" in name else "score_thresh": 0.001}
    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=4, **sizes, **threshold).eval()
    with torch.no_grad():
        calibrated(model, image)(lambda x: model(list(x)))
        (expected,) = model(list(as_batch([image], "cpu") / 255))
    torch.save({"model": model.state_dict(), **sizes}, tmp_path / "m.pth")
    if "lite" in name:
        with pytest.raises(InputError, match=r"m\.names"):
            detector(tmp_path / "m.pth")
    put(tmp_path / "m.names", "\ufeff" + "\r\n".join(NAMES))
    ours = detector(tmp_path / "m.pth")
    assert ours.names == ("__background__", *NAMES)
    theirs = Boxes.of(expected["boxes"], expected["labels"], expected["scores"])
    assert_among(theirs, ours.predict([image])[0])
    candidates = assert_differentiable(ours, image)
    every = Boxes.of(candidates, np.zeros(len(candidates))).clipped((250, 170))
    assert overlaps(theirs[theirs.areas > 1][:10], every).max(1).mean() > 0.8


@pytest.mark.slow
def test_transformers_detr(tmp_path, scenes, image):
    import transformers

    from advyolo.detectors.transformers.detector import fetch

    try:
        shutil.copytree(fetch("hf:facebook/detr-resnet-50"), tmp_path / "detr")
    except InputError as error:
        pytest.skip(str(error))
    settings = tmp_path / "detr" / "preprocessor_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"size": {"shortest_edge": 192, "longest_edge": 320}})
    )
    ours = detector(tmp_path / "detr")
    rows = transformers.pipeline("object-detection", str(tmp_path / "detr"))(Image.fromarray(image), threshold=0.0)
    found = ours.predict([image])[0]
    for row in sorted(rows, key=lambda row: -row["score"])[:3]:
        at = np.abs(found.scores - row["score"]).argmin()
        assert (ours.names[found.labels[at]], found.scores[at]) == (row["label"], pytest.approx(row["score"], abs=1e-3))
        np.testing.assert_allclose(found.xyxy[at], list(row["box"].values()), atol=1.01)
    candidates = ours.source(torch.float32)(as_batch([image], "cpu")).candidates.boxes[0]
    assert overlaps(found[:3], Boxes.of(candidates, np.zeros(100))).max(1).min() > 0.8
    assert_attackable(ours, scenes.images[1], scenes.objects[1])


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install '\.\[onnx-cpu\]'"):
        advyolo.info(put(tmp_path / "m.onnx", "x"))


def test_a_function_matches_classes_by_name_in_any_order(world):
    inner = detector(world.v8)

    def detect(image):
        (found,) = inner.predict([image])
        return found.xyxy, found.scores, 2 - found.labels

    function = advyolo.Function(detect, names=("SHIP", "Storage_Tank", "plane"), name="mine", imgsz=192)
    with pytest.raises(InputError, match="lack airplane"):
        advyolo.evaluate(world.data, function)
    scores = advyolo.evaluate(world.data, [function, world.v8], class_map={"plane": "airplane"}, limit=8)
    assert scores["mine"] == scores["yolov8n"]


@pytest.mark.slow
def test_a_coco_results_file_scores_as_its_detector(world, scenes, tmp_path):
    rows = [
        {
            "image_id": int(sample.id),
            "category_id": label + 1,
            "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]],
            "score": score,
        }
        for sample, found in zip(scenes.dataset.samples, detector(world.v8).predict(scenes.images), strict=True)
        for box, label, score in zip(found.xyxy.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    ]
    results = put(tmp_path / "elsewhere.json", json.dumps(rows))
    with pytest.raises(InputError, match="names no class"):
        advyolo.evaluate(world.data, results)
    scores = advyolo.evaluate(world.data, [results, world.v8], class_map=dict(zip("123", NAMES, strict=True)))
    assert scores["elsewhere"]["map"] == pytest.approx(scores["yolov8n"]["map"], abs=1e-3)
    labels = {
        "images": [{"id": int(s.id), "file_name": s.image.path.name} for s in scenes.dataset.samples],
        "categories": [{"id": index, "name": name} for index, name in enumerate(NAMES, 1)],
        "annotations": [row for row in rows if row["score"] > 0.5],
    }
    annotations = put(tmp_path / "labels.json", json.dumps(labels))
    assert advyolo.evaluate(annotations, results, images=world.data / "images" / "val")["elsewhere"]["map"] == 1


def test_tiles_find_each_object_once():
    def bright_squares(image):
        _, _, found, _ = cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))
        corners = found[1:, :2]
        return np.hstack([corners, corners + found[1:, 2:4]]), np.ones(len(corners)), np.zeros(len(corners))

    scene, places = np.zeros((700, 900, 3), np.uint8), [(x, y) for x in range(3, 880, 37) for y in range(5, 680, 41)]
    for x, y in places:
        scene[y : y + 20, x : x + 20] = 255
    found = predict_tiled(advyolo.Function(bright_squares, names=("a",), imgsz=192), scene, 300, lanes=2)
    assert sorted(found.xyxy.round().tolist()) == [[x, y, x + 20, y + 20] for x, y in places]


def test_attacking_changes_no_weight_or_statistic(world, scenes):
    loaded = detector(world.source)
    before = copy.deepcopy(loaded.runner.network.state_dict())
    loaded.predict(scenes.images[:1])
    assert_attackable(loaded, scenes.images[1], scenes.objects[1])
    torch.testing.assert_close(loaded.runner.network.state_dict(), before, rtol=0, atol=0)


def test_maite_protocols(world, scenes):
    from maite.protocols import object_detection as protocols

    from advyolo import maite

    model, attack = maite.Model(world.v8), maite.Augmentation(world.v8, eps=8, steps=10)
    assert isinstance(model, protocols.Model)
    assert isinstance(attack, protocols.Augmentation)
    images = [image.transpose(2, 0, 1) / np.float32(255) for image in scenes.images[1:3]]
    clean = model(images)
    assert clean[0]._fields == ("boxes", "labels", "scores")
    np.testing.assert_allclose(clean[0].boxes, detector(world.v8).predict(scenes.images[1:2])[0].xyxy, atol=1e-3)
    targets = [maite.Target(b.xyxy, b.labels, b.scores) for b in scenes.objects[1:3]]
    attacked, _, _ = attack((images, targets, [{"id": 0}, {"id": 1}]))
    assert np.abs(attacked[0] - images[0]).max() == pytest.approx(8 / 255)
    with pytest.raises(InputError, match="0 to 1"):
        model([images[0] * 255])


@given(st.integers(0, 10_000), st.integers(0, 400))
def test_nms_equals_torchvisions(seed, count):
    rng = np.random.default_rng(seed)
    corners, labels = rng.uniform(-20, 20, (count, 2)), rng.integers(3, size=count)
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (count, 2))]).astype(np.float32)
    ranks = -torch.arange(count, dtype=torch.float64)
    expected = torchvision.ops.nms(torch.from_numpy(boxes + 1000.0 * labels[:, None]), ranks, 0.7)
    assert unsuppressed(boxes, labels).tolist() == expected.tolist()


def test_bfloat16_gradients_point_as_float32s_do(world, scenes):
    x = as_batch(scenes.images[1:2], "cpu").requires_grad_()
    exact, fast = (
        torch.autograd.grad(detector(world.v8).source(dtype)(x).training_loss(scenes.objects[1:2]), x)[0].flatten()
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert torch.cosine_similarity(exact, fast, 0) > 0.9


def test_two_lanes_can_be_in_a_forward_pass_at_once(world, scenes):
    def meet(*_):
        both.wait()

    loaded, both = detector(world.v8), threading.Barrier(2, timeout=20)
    with loaded.runner.network.model[0].register_forward_pre_hook(meet):
        assert len(list(in_lanes(loaded.predict, [scenes.images[:1]] * 2, 2))) == 2
