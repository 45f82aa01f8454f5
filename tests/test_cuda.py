"""The CUDA path against the CPU's. Without a GPU, a stand-in takes its place where one can."""

import copy
import json
import shlex
import subprocess
import sys
from pathlib import Path

import analytic
import numpy as np
import pytest
import torch
from helpers import detector, pixels
from hypothesis import given, strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import advyolo
from advyolo.attacks.loop import LinkedSource, run_steps
from advyolo.attacks.parts import Batch
from advyolo.core.classes import ClassLink
from advyolo.detectors import suppression
from advyolo.detectors.suppression import select_each
from advyolo.detectors.yolo.source import YoloSource
from advyolo.engine.compute.fidelity import batched

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
WITHOUT_SYNC = ["auto", "dba-ti-mi-fgsm", "osfd", "tog-vanish", "mi-fgsm"]


def run_on(device, name, world, scenes):
    loaded = detector(world.source)
    source = YoloSource(copy.deepcopy(loaded.runner.network).to(device, torch.bfloat16), loaded.imgsz)
    rngs = [np.random.default_rng(seed) for seed in range(3)]
    batch = Batch(torch.zeros(2, 3, 192, 192, device=device), scenes.objects[1:3], rngs[:2], rngs[2], {}, 4, 0, 2)
    return lambda: run_steps(
        advyolo.preset(name, 4, 2), [LinkedSource(source, ClassLink(loaded.names, loaded.names))], batch, 4
    )[0]


@pytest.mark.parametrize("name", WITHOUT_SYNC)
def test_the_loop_never_reads_a_value_back_or_mixes_devices(world, scenes, name):
    """Tensors on the meta device have no values, so anything that would make the host wait for a GPU raises."""
    assert run_on("meta", name, world, scenes)().device.type == "meta"


@given(st.integers(0, 10_000), st.integers(1, 200), st.sampled_from([1, 20, 300]), st.booleans())
def test_the_devices_nms_equals_the_hosts(seed, count, most, suppress):
    generator = torch.Generator().manual_seed(seed)
    corners, sides, scores = (torch.rand(2, count, width, generator=generator) for width in (2, 2, 3))
    boxes = torch.cat([corners * 30, corners * 30 + 20 + sides * 20], 2)
    scores = (scores * 8).round().div(8) ** 8  # with ties, and some too faint
    expected = select_each(boxes, scores, most, suppress)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        patch.setattr(suppression, "_LARGE_BATCH", 2)
        patch.delattr(suppression, "select")
        found = select_each(boxes, scores, most, suppress)
    for ours, theirs in zip(found, expected, strict=True):
        for part in ("xyxy", "labels", "scores"):
            np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_devices_psnr_and_ssim_equal_scikit_images(scenes, device):
    clean = [scenes.images[0], scenes.images[1][:90, :150], scenes.images[2][:150, :7]]
    noise = [
        np.random.default_rng(0).integers(-eps, eps + 1, each.shape)
        for eps, each in zip((2, 20, 8), clean, strict=True)
    ]
    attacked = [(each + change).clip(0, 255).astype(np.uint8) for each, change in zip(clean, noise, strict=True)]
    expected = [
        (peak_signal_noise_ratio(*pair), structural_similarity(*pair, channel_axis=2))
        for pair in zip(clean, attacked, strict=True)
    ]
    np.testing.assert_allclose(batched(clean, attacked, torch.device(device)), expected, atol=1e-4)


def test_the_devices_nms_reads_nothing_back():
    boxes, scores = (torch.empty(2, 50, width, device="meta") for width in (4, 3))
    assert suppression.selected_rows(boxes, scores, 5, True).shape == (2, 5, 6)


@pytest.mark.slow
def test_commands_on_a_stand_in_for_a_gpu_agree_with_the_cpu(world, tmp_path, cli):
    """Sixteen images make a batch large enough for the device's NMS."""

    def commands(folder):
        data = ["--data", world.data, "--imgsz", 96]
        attack = ["attack", *data, "--source", world.other, "--limit", 2, "--steps", 1, "--precision", "float32"]
        yield ["evaluate", *data, "--target", world.v8, "--limit", 32, "--detections", folder / "found"]
        yield from ([*attack, "--attack", name, "--out", folder / name] for name in ("auto", "i-fgsm"))

    on_device, on_cpu = tmp_path / "device", tmp_path / "cpu"
    train = ["train", "--data", analytic.dataset(tmp_path / "data", 5), "--model", "yolov8n", "--imgsz", 64]
    lines = [*commands(on_device), [*train, "--epochs", 1e-6, "--out", tmp_path / "m.pt"]]
    script = Path(__file__).with_name("stand_in_gpu.py")
    subprocess.run([sys.executable, script, *(shlex.join(map(str, words)) for words in lines)], check=True)
    for words in commands(on_cpu):
        assert cli(*words, "--device", "cpu").status == 0

    def both(name):
        return (json.loads((folder / name).read_text()) for folder in (on_device, on_cpu))

    ours, theirs = ([row["bbox"] for row in rows if row["score"] > 0.1] for rows in both("found/yolov8n/clean.json"))
    assert len(theirs) > 20
    np.testing.assert_allclose(ours, theirs, atol=0.1)
    for name in ("auto", "i-fgsm"):
        ours, theirs = both(f"{name}/attack.json")
        assert [ours["psnr"], ours["ssim"]] == pytest.approx([theirs["psnr"], theirs["ssim"]], rel=0.01)
        for image in (on_cpu / name / "images").iterdir():
            assert (pixels(image) == pixels(on_device / name / "images" / image.name)).mean() > 0.97


@needs_cuda
@pytest.mark.parametrize("name", WITHOUT_SYNC)
def test_the_loop_does_not_synchronise(world, scenes, name):
    run = run_on("cuda", name, world, scenes)
    run()
    torch.cuda.set_sync_debug_mode("error")
    try:
        attacked = run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert attacked.max() == 4


@needs_cuda
def test_an_audit_on_cuda_agrees_with_the_cpu(world, tmp_path):
    options = {"source": world.source, "eps": 8, "white_box": False}
    cpu, cuda = (
        advyolo.audit(world.data, world.v8, tmp_path / name, device=name, **options) for name in ("cpu", "cuda")
    )
    assert cuda["clean"]["yolov8n"]["map"] == pytest.approx(cpu["clean"]["yolov8n"]["map"], abs=0.005)
    assert [row["atr"] for row in cuda["attacks"]] == pytest.approx([row["atr"] for row in cpu["attacks"]], abs=0.05)


@needs_cuda
def test_training_on_cuda(world, tmp_path):
    assert (
        advyolo.train(world.data, "advyolo-cf-n", tmp_path / "m.pt", epochs=4, imgsz=192, device="cuda")["map50"] > 0.5
    )
