"""ONNX models: read as their checkpoints are, and differentiated only where the converted graph is right."""

import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import FAST, detector
from tiny import SIDE, assert_among, exported, saved, texture, tiny_yolo

import advyolo
from advyolo.core.runtime import in_lanes
from advyolo.detectors.base import as_batch
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.onnx import graph as onnx_graph

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's


def passed(loaded, images, dtype=torch.float32):
    x = as_batch(images, "cpu").requires_grad_()
    boxes, logits = loaded.source(dtype)(x).candidates
    return boxes, logits, torch.autograd.grad(logits.sum() + boxes.sum() / 100, x)[0]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return exported(tiny_yolo(), tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("Detect", {}),
        ("Detect", {"dynamic": True}),
        ("Detect", {"batch": 2}),
        ("Detect", {"nms": True, "conf": 0.001}),
        ("Detect", {"quantize": 16}),
        ("OBB", {}),
        pytest.param("OBB", {"nms": True, "conf": 0.001, "dynamic": True}, marks=pytest.mark.slow),
        ("Segment", {"nms": True, "conf": 0.001}),
        ("Pose", {"nms": True, "conf": 0.001}),
        ("v10Detect", {"nms": False}),
        ("Detect26", {"nms": False, "dynamic": True}),
        ("OBB26", {"nms": False, "quantize": 16}),
        ("Pose26", {"nms": False}),
        ("Segment26", {}),
        ("RTDETRDecoder", {}),
    ],
    ids=str,
)
def test_an_export_has_the_candidates_and_gradients_of_its_checkpoint(tmp_path, head, options):
    network, images = tiny_yolo(head), [texture(seed=seed) for seed in range(3)]
    ours, close = detector(exported(network, tmp_path, **options)), 0.02 if "quantize" in options else 1e-3
    if options.get("nms") is False:
        network.end2end = True
        network.fuse(verbose=False)
    checkpoint = detector(saved(network, tmp_path / "m.pt"))
    assert_among(ours.predict(images)[2], checkpoint.predict(images)[2], 3, close)
    assert ours.source(torch.float32), ours.no_gradients
    for found, expected in zip(passed(ours, images), passed(checkpoint, images), strict=True):
        assert (found - expected).norm() < close * expected.norm()


def test_a_strict_nms_and_saturated_scores_hide_no_gradient(tmp_path):
    network = tiny_yolo()
    for level, bias in zip(network.model[-1].cv3, (-40, -40, 40), strict=True):
        level[-1].bias.data.fill_(bias)
    ours, checkpoint = detector(exported(network, tmp_path, nms=True, conf=0.9)), detector(tmp_path / "export.pt")
    torch.testing.assert_close(passed(ours, [texture()])[2], passed(checkpoint, [texture()])[2], rtol=0.01, atol=1e-4)


@pytest.mark.parametrize("operator", ["Concat", "Resize"])
def test_a_graph_that_is_converted_wrongly_is_only_a_target(tmp_path, monkeypatch, operator):
    def spoil(*arguments):
        module = converted(*arguments)
        node = next(node for node in module.graph.nodes if node.meta.get("onnx_op_type") == operator)
        node.target = lambda *given, right=node.target, **more: right(*given, **more).flip(3)
        module.recompile()
        return module

    converted = onnx_graph.converted
    monkeypatch.setattr(onnx_graph, "converted", spoil)
    ours = Defended.around(detector(exported(tiny_yolo(), tmp_path)), Defence.parse("jpeg"))
    assert ours.source(FAST) is None
    assert "does not agree with onnxruntime" in ours.no_gradients
    assert len(ours.predict([texture()])[0])


def test_a_graph_that_rounds_its_input_says_that_it_has_no_gradients(plain, tmp_path):
    model = onnx.load(plain)
    next(node for node in model.graph.node if "images" in node.input).input[0] = "rounded"
    model.graph.node.insert(0, onnx.helper.make_node("Round", ["images"], ["rounded"]))
    onnx.save(model, tmp_path / "m.onnx")
    ours = detector(tmp_path / "m.onnx")
    assert ours.source(torch.float32) is None
    assert ours.no_gradients == "its graph passes none back to the image"


def test_lanes_give_the_same_gradients(plain):
    ours, images = detector(plain), [texture(SIDE, 50 + seed, seed) for seed in range(4)]
    together = dict(in_lanes(lambda index: (index, passed(ours, [images[index]], FAST)[2]), range(4), 2))
    for index, image in enumerate(images):
        assert torch.equal(together[index], passed(ours, [image], FAST)[2])


def test_features_are_the_backbones_last_stages(plain):
    x = as_batch([texture()], "cpu")
    found, expected = (detector(path).source(torch.float32)(x).features for path in (plain, plain.with_suffix(".pt")))
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    assert [each.shape for each in found] == [each.shape for each in expected]


def test_a_static_batch_is_not_filled_up_to_attack_one_image(tmp_path):
    ours = detector(exported(tiny_yolo(), tmp_path, batch=8))
    assert ours.source(torch.float32).entry.batch is None
    assert len(passed(ours, [texture()])[0]) == 1


def test_a_graph_that_mixes_its_images_up_takes_one_at_a_time(tmp_path):
    model = onnx.load(exported(tiny_yolo(), tmp_path, dynamic=True))
    next(node for node in model.graph.node if "images" in node.input).input[0] = "mixed"
    model.graph.node.insert(0, onnx.helper.make_node("Softmax", ["images"], ["shares"], axis=0))
    model.graph.node.insert(1, onnx.helper.make_node("Mul", ["images", "shares"], ["mixed"]))
    onnx.save(model, tmp_path / "m.onnx")
    images = [texture(seed=seed) for seed in range(2)]
    found, expected = (passed(detector(tmp_path / name), images)[1] for name in ("m.onnx", "export.pt"))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_top_k_has_enough_candidates_on_a_narrow_image(tmp_path):
    ours = detector(exported(tiny_yolo("Detect26"), tmp_path, dynamic=True, nms=False))
    assert len(ours.predict([texture(SIDE, 10)])[0])


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_graph_in_8_bits_has_gradients_through_its_rounding(plain, tmp_path, per_channel):
    from onnxruntime.quantization import quantize_static

    batches = ({"images": as_batch([texture(seed=seed)], "cpu").contiguous().numpy() / 255} for seed in range(4))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(plain, tmp_path / "m.onnx", reader, op_types_to_quantize=["Conv"], per_channel=per_channel)
    ours, exact = (passed(detector(path), [texture()])[2].flatten() for path in (tmp_path / "m.onnx", plain))
    assert torch.cosine_similarity(ours, exact, 0) > 0.7


@pytest.mark.slow
def test_an_export_loses_as_much_as_its_checkpoint(world, tmp_path):
    from ultralytics import YOLO

    export, lost = YOLO(shutil.copy(world.v8, tmp_path / "m.pt")).export(format="onnx", simplify=False), []
    scores = []
    for index, model in enumerate((world.v8, export)):
        advyolo.attack(world.data, model, tmp_path / str(index), attack="auto-white-box", eps=1, steps=4, limit=12)
        clean, attacked = (
            next(iter(advyolo.evaluate(data, model, limit=12).values()))["map"]
            for data in (world.data, tmp_path / str(index))
        )
        scores.append(clean)
        lost.append(1 - attacked / clean)
    assert scores[1] == pytest.approx(scores[0], abs=0.005)
    assert lost[0] > 0.2
    assert lost[1] == pytest.approx(lost[0], abs=0.08)
