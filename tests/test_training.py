import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from helpers import CPU, fingerprint, put
from hypothesis import given, strategies as st
from PIL import Image

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.core.errors import InputError
from advyolo.datasets.generated import generated
from advyolo.networks import checkpoints
from advyolo.training import trainer
from advyolo.training.crops import Crops
from advyolo.training.job import Training
from advyolo.training.learner import Learner
from advyolo.training.muon import Muon
from advyolo.training.recipe import Budget, Recipe, Stage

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


def tiny_training(dataset, steps, **options):
    """So many steps of four 64 px crops."""
    recipe = Recipe(Budget(1), 192, stages=(Stage(1, 64, 4),), warm_up_steps=1)
    training = Training("yolov8n-lean", replace(dataset, samples=dataset.samples[:4]), recipe, **options)
    return replace(training, recipe=replace(recipe, budget=Budget((steps - 0.5) * 4 * 64**2 / training.epoch_pixels)))


@dataclass(frozen=True)
class Poisoned:
    """Makes a learner whose input is NaN at these steps, which reaches the gradients and BatchNorm's statistics."""

    steps: tuple

    def __call__(self, network, link):
        learner, step = Learner(network, link), itertools.count()
        as_input = learner.as_input
        learner.as_input = lambda pixels: as_input(pixels) * (torch.nan if next(step) in self.steps else 1)
        return learner


def test_a_step_that_is_not_finite_leaves_no_trace(scenes, tmp_path):
    training = tiny_training(scenes.dataset, 2, make_learner=Poisoned((0, 1)))
    assert training.run(tmp_path / "skipped.pt", CPU)["skipped"] == 2
    torch.testing.assert_close(
        weights(tmp_path / "skipped.pt"), training.start()[0].network.state_dict(), rtol=0, atol=0
    )
    assert tiny_training(scenes.dataset, 3, make_learner=Poisoned((1,))).run(tmp_path / "m.pt", CPU)["skipped"] == 1
    assert all(value.isfinite().all() for value in weights(tmp_path / "m.pt").values())


def test_training_that_stays_bad_stops_at_once_and_writes_nothing(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    with pytest.raises(trainer.TrainingFailed, match="10 of its first 11 steps"):
        tiny_training(scenes.dataset, 10_000, make_learner=Poisoned(range(1, 10_000))).run(tmp_path / "m.pt", CPU)
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == []


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolo26n", "yolov5n-anchor"])
def test_training_survives_slivers_specks_grey_and_empty_images_of_one_class(tmp_path, model):
    labels = ["0 0.5 0.5 0.9 0.002\n0 0.2 0.2 0.004 0.004\n", "0 0.5 0.5 0.002 1\n0 0.5 0.5 1 1\n", "", ""]
    for split, (index, text) in itertools.product(["train", "val"], enumerate(labels)):
        grey = np.random.default_rng([index, len(split)]).integers(0, 256, (20 + 40 * index, 96), np.uint8)
        Image.fromarray(grey).save(put(tmp_path / "images" / split / f"{index}.png", ""))
        put(tmp_path / "labels" / split / f"{index}.txt", text)
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [ship]\n")
    result = advyolo.train(tmp_path, model, tmp_path / "m.pt", epochs=4, imgsz=96, batch=2)
    assert result.steps > 5
    assert checkpoints.load(tmp_path / "m.pt").training["skipped"] == 0


@pytest.mark.slow
def test_going_on_from_a_checkpoint_keeps_its_accuracy_and_shows_both_figures(world, tmp_path):
    result = advyolo.train(world.data, world.v8, tmp_path / "m.pt", epochs=2, limit=20)
    assert result.map_before == pytest.approx(next(iter(advyolo.evaluate(world.data, world.v8, limit=20).values())).map)
    assert result.map > 0.97 * result.map_before
    assert f"Before training: mAP {result.map_before:.3f}" in result.text()
    assert not torch.equal(weights(tmp_path / "m.pt")["model.0.conv.weight"], weights(world.v8)["model.0.conv.weight"])


def test_a_file_that_appears_during_training_is_left_alone(scenes, tmp_path):
    def make_learner(network, link):
        put(tmp_path / "m.pt", "mine")
        return Learner(network, link)

    with pytest.raises(InputError, match="appeared during training"):
        tiny_training(scenes.dataset, 1, make_learner=make_learner).run(tmp_path / "m.pt", CPU)
    assert (tmp_path / "m.pt").read_text() == "mine"
    assert checkpoints.load(next(tmp_path.glob("m-*.pt"))).training["steps"] == 1


@pytest.mark.slow
def test_an_interrupted_training_resumes_to_the_same_weights(scenes, tmp_path, monkeypatch):
    training = tiny_training(scenes.dataset, 5)
    training.run(tmp_path / "whole.pt", CPU)
    save, stored = trainer.Trainer.save, []

    def save_and_stop(self):
        save(self)
        stored.append(self.effort.steps)
        if len(stored) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        training.run(tmp_path / "resumed.pt", CPU)
    training.run(tmp_path / "resumed.pt", CPU)
    assert stored == [1, 2, 3, 4, 5]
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
@pytest.mark.parametrize("command", ["train", "harden"])
def test_torchrun_with_two_processes(world, tmp_path, command):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "advyolo", command]
    options = ["--data", world.data, "--model", world.v8, "--limit", "4", "--batch", "8", "--out", tmp_path / "m.pt"]
    if command == "train":
        options += ["--epochs", "2"]
        one_process = 8 * 96**2 / (4 * 192**2)
    else:
        options += ["--epochs", "0.3", "--against", "weather", "--condition", "blur:3", "--max-clean-drop", "1"]
        options += ["--no-audit"]
        one_process = 8 * 64**2 / (105 * 192**2)
    out = subprocess.check_output([*launch, *options, "--json"], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    result = json.loads(out)
    assert result["epochs"] / result["steps"] > 1.9 * one_process
    assert not torch.equal(weights(tmp_path / "m.pt")["model.0.conv.weight"], weights(world.v8)["model.0.conv.weight"])
