import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import fingerprint, put
from hypothesis import given, strategies as st

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.errors import InputError
from advyolo.datasets.generated import generated
from advyolo.networks import checkpoints
from advyolo.training import trainer
from advyolo.training.crops import Crops
from advyolo.training.hardening import Hardener
from advyolo.training.muon import Muon

QUICK = {"imgsz": 192, "limit": 20}


def weights(path):
    return checkpoints.load(path).network.state_dict()


@given(st.integers(0, 10_000))
def test_a_crops_box_holds_its_object(seed):
    image = np.zeros((300, 400, 3), np.uint8)
    image[100:130, 220:280] = 255
    crops = Crops([(image, Boxes.of([220, 100, 280, 130], [0]))])
    crop, boxes = crops.draw(np.random.default_rng(seed), 192)
    crops.close()
    for left, top, right, bottom in boxes.xyxy:
        rows, columns = (crop[..., 0] > max(crop.max() * 0.8, 1)).nonzero()
        np.testing.assert_allclose(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [left, top, right, bottom], atol=1.1
        )


def test_muon_steps_as_pytorchs_own():
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(16, 8, 3, 3))
    theirs = torch.nn.Parameter(ours.detach().flatten(1).clone())
    start = theirs.detach().clone()
    steppers = Muon([ours], 0.02, 0.03), torch.optim.Muon([theirs], 0.02, weight_decay=0.03, momentum=0.9)
    for _ in range(3):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1).clone()
        for stepper in steppers:
            stepper.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (theirs - start).norm()


def test_a_training_step_reads_no_value_back_and_a_gpu_gets_larger_batches(world, scenes, tmp_path, monkeypatch):
    """Tensors on the meta device have no values, so anything that would make the host wait for a GPU raises."""
    monkeypatch.setattr(
        torch.optim, "AdamW", lambda weights, lr, **_: torch.optim.Adam(weights, lr)
    )  # none is fused there
    crops, names, sizes = Crops(zip(scenes.images, scenes.objects, strict=True)), scenes.dataset.names, []

    def adversary(network, images, *others):
        sizes.append(len(images))
        return Hardener(4)(network, images, *others)

    for budget in (trainer.Budget(epochs=1e-9), trainer.Budget(minutes=1e-9)):
        network, recipe = checkpoints.load(world.v8).network, trainer.Recipe(budget, 192)
        trainer.fit(
            network, crops, ClassLink(names, names), recipe, torch.device("meta"), tmp_path / "state", adversary
        )
    crops.close()
    assert sizes == [16, 64]


@pytest.mark.slow
def test_an_interrupted_training_resumes_to_the_same_weights(world, tmp_path, monkeypatch):
    advyolo.train(world.data, "yolov5nu", tmp_path / "whole.pt", epochs=1, **QUICK)
    store, stored = trainer._store, []

    def store_and_stop(*arguments):
        store(*arguments)
        stored.append(arguments[-1].steps)
        if len(stored) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer, "_store", store_and_stop)
    with pytest.raises(KeyboardInterrupt):
        advyolo.train(world.data, "yolov5nu", tmp_path / "resumed.pt", epochs=1, **QUICK)
    result = advyolo.train(world.data, "yolov5nu", tmp_path / "resumed.pt", epochs=1, **QUICK)
    assert stored == list(range(1, result["steps"] + 1))
    torch.testing.assert_close(weights(tmp_path / "resumed.pt"), weights(tmp_path / "whole.pt"), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed.pt", "whole.pt"]


@pytest.mark.slow
def test_train_never_overwrites_but_knows_its_own_result(world, tmp_path):
    put(tmp_path / "mine.pt", "precious")
    first = advyolo.train(world.data, "yolov8n", tmp_path / "new.pt", minutes=0.01, weights=world.v8, **QUICK)
    before = fingerprint(tmp_path)
    assert first["map50"] > 0.4
    assert advyolo.train(world.data, "yolov8n", tmp_path / "new.pt", minutes=0.01, weights=world.v8, **QUICK) == first
    for name in ("mine.pt", "new.pt"):
        with pytest.raises(InputError, match="already exists"):
            advyolo.train(world.data, "yolov8n", tmp_path / name, epochs=1, **QUICK)
    assert fingerprint(tmp_path) == before


@pytest.mark.slow
def test_the_anchor_based_yolov5_learns_and_can_be_attacked(tmp_path):
    data = generated(tmp_path, 200, 16)
    assert advyolo.train(data, "yolov5n-anchor", tmp_path / "m.pt", epochs=3, imgsz=192, batch=24)["map50"] > 0.3
    results = advyolo.audit(
        data,
        tmp_path / "m.pt",
        tmp_path / "run",
        source=tmp_path / "m.pt",
        attack="i-fgsm",
        eps=16,
        steps=8,
        limit=8,
        white_box=False,
    )
    assert results["attacks"][0]["asr"]["m"] > 0.8


@pytest.mark.slow
def test_harden_writes_a_stock_checkpoint_and_audits_both(world, tmp_path):
    from ultralytics import YOLO

    before = world.v8.read_bytes()
    result = advyolo.harden(
        world.data,
        world.v8,
        tmp_path / "hard.pt",
        eps=2,
        epochs=1.2,
        batch=24,
        source=world.other,
        limit=6,
        conditions=False,
    )
    assert world.v8.read_bytes() == before
    assert YOLO(tmp_path / "hard.pt").names == {0: "airplane", 1: "storage tank", 2: "ship"}
    assert result["after"]["white_box_map"] > result["before"]["white_box_map"] + 0.03
    assert (tmp_path / "hard-audit" / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "harden"])
def test_torchrun_with_two_processes(world, tmp_path, command):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    options = [
        "--data",
        world.data,
        "--model",
        world.other,
        "--limit",
        {"train": "4", "harden": "1"}[command],
        "--epochs",
        {"train": "2", "harden": "0.02"}[command],
        "--out",
        tmp_path / "m.pt",
        "--json",
    ]
    options += ["--source", world.v8, "--no-conditions"] * (command == "harden")
    out = subprocess.check_output(
        [*launch, "-m", "advyolo", command, *options], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=200
    )
    result = json.loads(out)
    one_process = 16 * 64**2 / (192**2 * {"train": 4, "harden": 400}[command])
    assert result["epochs"] / result["steps"] > 1.4 * one_process
    assert not torch.equal(
        weights(tmp_path / "m.pt")["model.0.conv.weight"], weights(world.other)["model.0.conv.weight"]
    )
