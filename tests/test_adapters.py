"""What holds for every family of model: what is attacked is what is scored, and its gradients lose it mAP."""

import functools
import io
import logging

import cv2
import numpy as np
import pytest
import torch
from helpers import detector
from hypothesis import given, settings, strategies as st
from PIL import Image
from tiny import NAMES, SIDE, assert_loses_map, calibrate, exported, saved, texture, tiny_yolo
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, backbone_utils, faster_rcnn, ssd
from torchvision.ops import MultiScaleRoIAlign

import advyolo
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.core.boxes import Boxes, overlaps
from advyolo.core.classes import ClassLink
from advyolo.detectors.base import as_batch
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.tiling import predict_tiled

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's
PADDED = {"size": {"max_height": SIDE, "max_width": SIDE}, "do_pad": True, "pad_size": {"height": SIDE, "width": SIDE}}


def tiny_torchvision(kind):
    torch.manual_seed(0)
    halving = [
        torch.nn.Sequential(torch.nn.Conv2d(n, 32, 3, 2, 1), torch.nn.BatchNorm2d(32), torch.nn.SiLU())
        for n in (3, 32, 32, 32)
    ]
    backbone, sizes = torch.nn.Sequential(*halving), {"min_size": SIDE, "max_size": 160}
    backbone.out_channels, anchors = 32, anchor_utils.AnchorGenerator(((24,),), ((1.0,),))
    if kind == "rcnn":
        pyramid = backbone_utils.BackboneWithFPN(backbone, {"3": "0"}, [32], 32)
        anchors, pool = anchor_utils.AnchorGenerator(((24,), (48,)), ((1.0,),) * 2), MultiScaleRoIAlign(["0"], 2, 2)
        heads = {"box_head": faster_rcnn.TwoMLPHead(128, 32), "box_predictor": faster_rcnn.FastRCNNPredictor(32, 4)}
        model = detection.FasterRCNN(pyramid, rpn_anchor_generator=anchors, box_roi_pool=pool, **heads, **sizes)
    elif kind == "ssd":
        backbone.out_channels = [32]
        model = ssd.SSD(backbone, anchor_utils.DefaultBoxGenerator([[2]], scales=[0.3, 0.5]), (SIDE, SIDE), 4)
    else:
        model = {"retinanet": detection.RetinaNet, "fcos": detection.FCOS}[kind](
            backbone, 4, anchor_generator=anchors, **sizes
        )
        for layer in model.head.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.normal_(layer.weight, std=0.05)
        model.head.regression_head.bbox_reg.bias.data.fill_(0.8 * (kind == "fcos"))
    return advyolo.from_torchvision(calibrate(model, lambda x: model(list(x))), ("background", *NAMES))


def tiny_transformers(folder, kind="Detr", **processing):
    import transformers

    torch.manual_seed(0)
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "out_indices": [2, 3, 4]}
    layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    if kind == "Yolos":
        shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        shape |= {"image_size": [SIDE, SIDE], "num_detection_tokens": 20, "initializer_range": 0.2}
    elif kind == "RTDetr":
        shape = layers | {"backbone_config": transformers.RTDetrResNetConfig(**stages), "num_queries": 20}
        shape |= {"encoder_in_channels": [8, 16, 16], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        shape |= {"initializer_range": 0.1, "freeze_backbone_batch_norms": False}
    else:
        shape = layers | {"backbone_config": transformers.ResNetConfig(**stages), "num_queries": 20, "init_std": 0.2}
        if transformers.__version__.startswith("4."):
            shape |= {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    config = getattr(transformers, f"{kind}Config")(id2label=dict(enumerate(NAMES)), **shape)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    if kind == "Yolos":
        model.vit.embeddings.detection_tokens.data.normal_()
    calibrate(model, model).save_pretrained(folder)
    processing = {"size": {"shortest_edge": SIDE, "longest_edge": 160}} | processing
    getattr(transformers, f"{kind}ImageProcessor")(**processing).save_pretrained(folder)
    return folder


def checkpoint(head, **more):
    return lambda folder: detector(saved(tiny_yolo(head, **more), folder / "m.pt"))


def export(head, channels=3, **options):
    return lambda folder: detector(exported(tiny_yolo(head, channels=channels), folder, **options))


FAMILIES = {
    **{head: checkpoint(head) for head in ("Detect", "OBB", "Segment", "Pose", "v10Detect", "OBB26", "RTDETRDecoder")},
    "grey": checkpoint("Detect", channels=1),
    "onnx": export("Detect"),
    "onnx-dynamic": export("Detect", dynamic=True),
    "onnx-wide": export("Detect", imgsz=(64, 128)),
    "onnx-grey": export("Detect", channels=1),
    "onnx-rtdetr": export("RTDETRDecoder"),
    **{kind: lambda _, kind=kind: tiny_torchvision(kind) for kind in ("rcnn", "retinanet", "fcos", "ssd")},
    "hf-detr": lambda folder: detector(tiny_transformers(folder)),
    "hf-padded": lambda folder: detector(tiny_transformers(folder, "DeformableDetr", **PADDED)),
    "hf-rtdetr": lambda folder: detector(tiny_transformers(folder, "RTDetr", size={"height": SIDE, "width": SIDE})),
    "hf-bicubic": lambda folder: detector(tiny_transformers(folder, "Yolos", resample=3)),
}


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    return functools.cache(lambda name: FAMILIES[name](tmp_path_factory.mktemp("family")))


def inputs_of(loaded, run):
    """The tensors that reach the network while `run` runs, whether in PyTorch or in onnxruntime."""
    seen, runner = [], getattr(loaded, "inner", loaded).runner
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(runner, "session"):
            module, infer = loaded.source(torch.float32).module, runner.session.run
            patch.setattr(runner.session, "run", lambda _, fed: (seen.extend(fed.values()), infer(None, fed))[1])
        else:
            network = getattr(runner, "network", None) or runner.model
            module = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
        patch.setattr(module, "forward", lambda x, forward=module.forward: (seen.append(x.data.numpy()), forward(x))[1])
        run()
    return seen


def attacked(loaded, image, attack="i-fgsm"):
    member = LinkedSource(loaded.source(torch.float32), ClassLink(loaded.names, NAMES))
    return perturb(advyolo.preset(attack, 4, 1), [member], [image], [Boxes.of([5, 5, 25, 25], [0])])[0]


def noise(width, height):
    """What a perturbation is like, and what a second resizing would blur."""
    return np.random.default_rng(0).integers(64, 192, (height, width, 3), np.uint8)


def assert_same_tensor(loaded, image):
    (scored,) = inputs_of(loaded, lambda: loaded.predict([image]))
    climbed = inputs_of(loaded, lambda: attacked(loaded, image))[-1]  # earlier passes look for randomness
    np.testing.assert_allclose(climbed, scored, atol=np.ptp(scored) / 60)  # rounding, by about one grey level


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=3)
@given(width=st.integers(50, 200), height=st.integers(50, 200))
def test_the_sources_pass_and_predict_see_the_same_tensor(family, name, width, height):
    assert_same_tensor(family(name), noise(width, height))


@pytest.mark.parametrize("name", ["Detect", "fcos"])
def test_also_behind_a_defence(family, name):
    assert_same_tensor(Defended.around(family(name), Defence.parse("jpeg")), noise(SIDE, 70))


def test_the_jpeg_defence_is_pillows_and_needs_no_newer_opencv_than_we_ask_for(monkeypatch):
    monkeypatch.delattr(cv2, "IMREAD_COLOR_RGB", raising=False)
    Image.fromarray(texture()).save(file := io.BytesIO(), "jpeg", quality=75)
    np.testing.assert_allclose(Defence.parse("jpeg")(texture()), np.asarray(Image.open(file), int), atol=2)


@pytest.mark.parametrize("name", FAMILIES)
def test_its_detections_are_among_the_sources_candidates(family, name):
    loaded = family(name)
    image = texture(*((loaded.tile_side, loaded.tile_side) if "rtdetr" in name.lower() else (150, 100)))
    image = texture(SIDE, 60) if not loaded.source(torch.float32).resizes else image
    (found,), (boxes,) = (
        loaded.predict([image], 5),
        loaded.source(torch.float32)(as_batch([image], "cpu")).candidates.boxes,
    )
    found, size = found.clipped(image.shape[1::-1]), image.shape[1::-1]
    candidates = Boxes.of(boxes, np.zeros(len(boxes))).clipped(size)
    assert overlaps(found[found.areas > 1], candidates).max(1).mean() > 0.9


@pytest.mark.parametrize("name", ["Detect", "onnx-wide", "fcos", "hf-detr"])
def test_tiles_are_seen_at_their_own_scale(family, name):
    loaded, side = family(name), family(name).tile_side
    seen = inputs_of(loaded, lambda: predict_tiled(loaded, noise(300, 200), 10, 1))
    middle, corner = seen[0][0, 0, :, (seen[0].shape[3] - side) // 2 :][:, :side], noise(300, 200)[:side, :side, 0]
    assert np.corrcoef(middle.ravel(), corner.ravel())[0, 1] > 0.9999


@pytest.mark.parametrize("name", FAMILIES)
def test_its_gradients_lose_it_map(family, name):
    assert_loses_map(family(name), texture(), picks_queries="rtdetr" in name.lower())


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "rcnn"])  # whose proposals have no gradient
def test_no_part_of_the_gradient_is_cut_off(family, name):
    """Along random directions, against the difference that a small step makes."""

    def measure(x):
        boxes, logits = family(name).source(torch.float32)(x).candidates
        return logits.double().clamp(-9, 9).sum() + boxes.double().sum() / 100

    x = as_batch([texture()], "cpu").requires_grad_()
    (gradient,) = torch.autograd.grad(measure(x), x)
    steps = 0.02 * torch.randn(9, *x.shape, generator=torch.Generator().manual_seed(0))
    slopes = torch.stack([(measure(x + step) - measure(x - step)) / 2 / (gradient * step).sum() for step in steps])
    assert (slopes - 1).abs().median() < 0.1


@pytest.mark.parametrize("name", FAMILIES)
def test_its_features_have_gradients(family, name):
    assert attacked(family(name), texture(), "osfd").gradients_work


def test_a_padding_processors_model_predicts_as_its_labels_were_given(tmp_path):
    loaded, image, truth = detector(tiny_transformers(tmp_path, **PADDED)), texture(480, 270), [100, 60, 300, 210]
    labelled = {"image_id": 0, "annotations": [{"bbox": [100, 60, 200, 150], "category_id": 0, "area": 1}]}
    (label,) = loaded.runner.processor(image, annotations=labelled, return_tensors="pt").labels[0]["boxes"]
    last = loaded.runner.model.bbox_predictor.layers[-1]
    last.weight.zero_(), last.bias.copy_(label.logit())
    np.testing.assert_allclose(loaded.predict([image])[0].xyxy[0], truth, atol=0.5)
    np.testing.assert_allclose(loaded.runner(as_batch([image], "cpu")).candidates.boxes[0, 0], truth, atol=0.5)


def test_a_processor_that_cannot_be_followed_gives_no_gradients(tmp_path, monkeypatch):
    loaded = detector(tiny_transformers(tmp_path))
    resize = type(loaded.runner.processor).resize
    monkeypatch.setattr(type(loaded.runner.processor), "resize", lambda *given, **how: resize(*given, **how).flip(-1))
    assert loaded.source(torch.float32) is None
    assert "image processor" in loaded.no_gradients


def test_loading_leaves_transformers_logging_as_it_was(tmp_path, capsys, caplog):
    import huggingface_hub
    from transformers.utils import logging as theirs

    folder = tiny_transformers(tmp_path)
    capsys.readouterr()
    with caplog.at_level(logging.INFO, "transformers"):
        detector(folder)
        assert (theirs.get_verbosity(), theirs.is_progress_bar_enabled()) == (logging.INFO, True)
    assert not huggingface_hub.utils.are_progress_bars_disabled()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["Detect", "fcos", "hf-detr"])
def test_targets_are_scored_without_tf32_and_the_caller_keeps_it(family, name):
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    loaded, during, before = family(name), set(), precisions()
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: during.update(precisions())):
            loaded.predict([texture()])
        assert (during, precisions()) == ({"ieee"}, ("tf32", "tf32"))
    finally:
        torch.backends.cuda.matmul.fp32_precision = before[1]
