"""Hardening: its parts against plain references, and whole runs on small scenes."""

import logging
import shutil

import numpy as np
import pytest
import torch
from helpers import CPU, detector, mean_ap, put
from hypothesis import given, strategies as st
from tiny import saved, texture, tiny_yolo
from torch.utils._pytree import tree_leaves, tree_map

import advyolo
from advyolo.conditions.natural import SENSORS
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.errors import InputError
from advyolo.datasets.generated import NAMES
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.base import as_batch
from advyolo.judge import hardening as judge
from advyolo.metrics.matching import match
from advyolo.networks import checkpoints
from advyolo.results.hardening import BeforeAndAfter, Comparison
from advyolo.training.crops import Crops
from advyolo.training.hardening import adversary, guard, held_out, job
from advyolo.training.hardening.learner import Against, HardeningLearner
from advyolo.training.hardening.teacher import imitation_loss
from advyolo.training.hardening.weather import Weather
from advyolo.training.recipe import Budget, Recipe, Stage
from advyolo.training.trainer import Trainer


def chosen(clean, changed, allowed, snapshots=(1, 0)):
    """The guard's choice where a network is one number, from 0 for the original to 1 for the hardened one."""
    path = [guard.Snapshot(str(x), {"x": torch.tensor(float(x))}) for x in snapshots]
    original = guard.Accuracy(clean(0), changed(0))
    choice = guard.choose(path, original, allowed, lambda w: clean(float(w["x"])), lambda w: changed(float(w["x"])))
    return choice and round(float(choice.weights["x"]), 3)


@pytest.mark.parametrize(
    ("clean", "changed", "allowed", "expected"),
    [
        (lambda x: 0.6, lambda x: {"weather": 0.3 + 0.2 * x}, 0.02, 1),
        (lambda x: 0.6 - 0.03 * x * x, lambda x: {"weather": 0.3 + 0.2 * x}, 0.02, 0.6),
        (lambda x: 0.6, lambda x: {"weather": 0.5 - (x - 0.6) ** 2 / 2}, 0.02, 0.6),  # a blend beats both ends
        (lambda x: 0.6 - 0.3 * x, lambda x: {"weather": 0.3 + 0.2 * x}, 0.02, None),  # every blend costs too much
        (lambda x: 0.6, lambda x: {"weather": 0.3 + 0.005 * x}, 0.02, None),  # next to no gain
        (lambda x: 0.6 - 0.05 * x, lambda x: {"attacks": 0.03 * x}, 0.1, None),  # it loses more than it gains
        (lambda x: 0.6, lambda x: {"attacks": 0.3 * x, "weather": 0.5 + 0.1 * x * (0.7 - x)}, 0.1, 0.6),
    ],
)
def test_the_guard_takes_the_most_robust_blend_within_the_allowance(clean, changed, allowed, expected):
    assert chosen(clean, changed, allowed) == expected


def test_the_guard_blends_neighbouring_snapshots():
    assert chosen(lambda x: 0.6 - 0.07 * x, lambda x: {"attacks": 0.3 * x}, 0.1, snapshots=(1, 0.5, 0)) == 0.8


@given(st.integers(0), st.integers(1, 4), st.integers(1, 40))
def test_the_quick_attack_keeps_to_eps_and_leaves_grey_images_grey(seed, steps, eps):
    rng = np.random.default_rng(seed)
    images, direction = (torch.from_numpy(rng.random((2, 3, 8, 8), np.float32)) for _ in range(2))
    images[1] = images[1, 0]
    attacked = adversary.attacked(images, lambda x: (x * (direction - 0.5)).sum(), eps, steps, rng)
    assert ((attacked - images) * (direction - 0.5)).sum() > 0
    assert (attacked - images).abs().max() * 255 < eps + 1e-3
    assert 0 <= attacked.min() <= attacked.max() <= 1
    assert (attacked[1] == attacked[1, 0]).all()
    assert not (attacked[0] - images[0] == (attacked[0] - images[0])[0]).all()


def test_a_loss_that_bends_away_from_one_large_step_counts_as_collapsed():
    images = 0.4 + torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)) / 5

    def straight(x):
        return x.sum()

    def bent(x):  # it climbs to half of ε and then falls, so that a large step overshoots
        change = (x - images) * 255 / 8
        return (change - 3 * (change - 0.5).relu()).sum()

    assert adversary.strength(images, bent, 8, 1) < job._COLLAPSED_BELOW < adversary.strength(images, straight, 8, 1)


def test_one_box_of_a_rare_class_does_not_decide_the_guard():
    corners = np.arange(62)[:, None] * 50 + [0, 0, 40, 40]
    truth = Boxes.of(corners, [0] * 30 + [1] * 30 + [2] * 2)
    found = Boxes.of(corners, truth.labels, np.full(62, 0.9))
    assert held_out.steadied_map([match(found, truth)], 4) == pytest.approx(1)
    assert held_out.steadied_map([match(found[:-2], truth)], 4) == pytest.approx(40 / 42)
    assert held_out.steadied_map([match(found[30:], truth)], 4) == pytest.approx(22 / 42)


def test_a_collapse_goes_back_to_the_last_sound_weights_and_attacks_harder(scenes, tmp_path, monkeypatch, caplog):
    network, names, seen = tiny_yolo(), scenes.dataset.names, []

    def strength(learner, crops):
        seen.append((learner.attack_steps, network.model[0].conv.weight.detach().clone()))
        return 0 if len(seen) in (3, 8) else 1

    monkeypatch.setattr(HardeningLearner, "attack_strength", strength)
    images, link = list(zip(scenes.images[:2], scenes.objects[:2], strict=True)), ClassLink(names, names)
    crops = Crops(images)
    recipe = Recipe(Budget(2), 192, stages=(Stage(1, 64, 2),), warm_up_steps=1, frozen_norms=True)
    with Trainer.open(network, crops, link, recipe, CPU, tmp_path / "state", Against(4, None)) as trainer:
        job._run_watching_for_collapse(trainer, held_out.HeldOut(images, 192, link, CPU))
    crops.close()
    assert [steps for steps, _ in seen] == [1, 1, 1, 2, 2, 2, 2, 2]
    assert torch.equal(network.model[0].conv.weight, seen[6][1])
    assert not torch.equal(seen[6][1], seen[7][1])
    assert trainer.notes["collapses"] == caplog.text.count("training collapsed") == 2


@pytest.mark.parametrize("head", ["Detect", "OBB", "Detect26", "OBB26"])
def test_imitation_is_best_at_the_teachers_output_and_watches_every_part_of_it(head):
    with torch.no_grad():
        teacher = tiny_yolo(head).train()(as_batch([texture(64, 64, seed) for seed in range(2)], CPU) / 255)
    generator = torch.Generator().manual_seed(0)
    student = tree_map(lambda x: (x + torch.randn(x.shape, generator=generator) / 4).requires_grad_(), teacher)
    loss = imitation_loss(student, teacher)
    assert loss > imitation_loss(teacher, teacher)
    if "one2one" in student:  # whose maps are the other branch's
        del student["one2one"]["feats"], teacher["one2one"]["feats"]
    gradients = torch.autograd.grad(loss, tree_leaves(student))
    for gradient, given_, wanted in zip(gradients, tree_leaves(student), tree_leaves(teacher), strict=True):
        assert (gradient * (given_ - wanted)).sum() > 0


@pytest.mark.parametrize("sensor", SENSORS)
def test_weather_is_judged_on_kinds_that_it_never_draws_and_leaves_grey_crops_grey(sensor):
    unseen = {spelling.partition(":")[0] for spelling in Weather(sensor).unseen}
    assert len(unseen) == 3
    assert not unseen & set(SENSORS[sensor])
    grey, rng = texture(32, 32, 0)[..., :1].repeat(3, 2), np.random.default_rng(0)
    degraded = np.stack([Weather(sensor).degrade(grey, Boxes.of(), rng) for _ in range(60)])
    assert (degraded == degraded[..., :1]).all()
    assert (degraded != grey).any((1, 2, 3)).mean() > 0.9
    assert "motion-blur:2" not in Weather(sensor, ("haze+motion-blur",)).unseen


def test_the_held_out_images_are_training_images_that_are_not_learnt(world):
    train_set = DatasetReader(world.data).open("train")
    learnt, held = ({sample.id for sample in part} for part in held_out.split(train_set, 0))
    assert (len(held), len(learnt), len(held | learnt)) == (15, 105, 120)


def test_a_held_out_scene_gives_tiles_whose_labels_lie_on_their_objects():
    scene = np.zeros((300, 500, 3), np.uint8)
    scene[200:210, 400:440] = 255
    images = held_out.HeldOut([(scene, Boxes.of([400, 200, 440, 210], [0]))], 128, ClassLink("a", "a"), CPU).images
    assert images
    for pixels, boxes in images:
        rows, columns = pixels[..., 0].nonzero()
        assert pixels.shape == (128, 128, 3)
        assert boxes.xyxy.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


def compared(**maps):
    """From each change's mAP before and after. A difference of over 0.03 is beyond chance."""
    rows = {}
    for key, (before, after) in maps.items():
        difference = {"difference": after - before, "interval": None, "real": abs(after - before) > 0.03}
        rows[key] = Comparison(
            clean_map=maps["clean"][0], map=BeforeAndAfter(before=before, after=after, difference=difference)
        )
    return rows


@pytest.mark.parametrize(
    ("against", "maps", "doubts", "worked", "words"),
    [
        ("weather", {"conditions": (0.4, 0.55), "unseen": (0.2, 0.4)}, [], True, "75% of what they took and 50%"),
        ("weather", {"conditions": (0.4, 0.42)}, [], False, "chance"),
        ("weather", {"conditions": (0.4, 0.3)}, [], False, "keep the original"),
        ("weather", {"conditions": (0.4, 0.5), "clean": (0.6, 0.5)}, [], False, "should keep 90%"),
        ("attacks", {"white_box": (0, 0.3), "conditions": (0.5, 0.4)}, [], True, "--against both"),
        ("attacks", {"white_box": (0, 0.3)}, ["large-eps-takes-all"], None, "large-eps-takes-all"),
        ("attacks", {"transfer": (0, 0.5)}, [], None, "not known"),
        ("both", {"white_box": (0, 0.3), "conditions": (0.5, 0.49)}, [], False, "worse under the conditions"),
        ("both", {"white_box": (0, 0.3), "conditions": (0.5, 0.5)}, [], True, "from 0.000 to 0.300"),
    ],
)
def test_it_worked_only_if_the_gain_is_real_the_cost_allowed_and_no_check_failed(against, maps, doubts, worked, words):
    outcome = judge.outcome(compared(**{"clean": (0.6, 0.59)} | maps), against, 0.1, doubts)
    assert outcome.worked is worked
    assert words in outcome.verdict + outcome.advice


@pytest.mark.slow
def test_hardening_against_weather_gives_an_ordinary_checkpoint_whose_export_keeps_the_gain(
    world, scenes, tmp_path, caplog
):
    from ultralytics import YOLO

    original = checkpoints.load(world.v8)
    original.network.half()
    checkpoints.save(original, tmp_path / "original.pt")
    caplog.set_level(logging.INFO, "advyolo")
    options = {"condition": "blur:3", "epochs": 0.4, "max_clean_drop": 0.1, "limit": 16}
    result = advyolo.harden(world.data, tmp_path / "original.pt", tmp_path / "hard.pt", against="weather", **options)
    assert caplog.messages[0].startswith("Plan: harden against weather")
    assert f"wrote {tmp_path / 'hard.pt'}" in caplog.messages
    assert list(result.comparisons) == ["clean", "conditions", "unseen"]
    for shown in (repr(result), result._repr_html_()):
        assert f"{result.after['conditions_map']:.3f}" in shown
        assert "{:.3f} to {:.3f}".format(*result.comparisons["conditions"].map.difference["interval"]) in shown
        assert result.verdict in shown
    assert result.comparisons["conditions"].recall.difference["interval"][1] > 0
    assert result.after["conditions_map"] > result.before["conditions_map"] + 0.05
    assert (tmp_path / "hard.pt").stat().st_size <= (tmp_path / "original.pt").stat().st_size

    assert checkpoints.weights_digest(YOLO(tmp_path / "hard.pt"))  # which refuses tensors that overlap

    exported = tmp_path / YOLO(tmp_path / "hard.pt").export(format="onnx", simplify=False)
    blurred = [advyolo.degrade(image, "blur:3") for image in scenes.images[:16]]
    before, after, of_export = (
        mean_ap(detector(path).predict(blurred), scenes.objects[:16]) for path in (world.v8, result.out, exported)
    )
    assert of_export == pytest.approx(after, abs=0.005)
    assert of_export > before + 0.05


@pytest.fixture
def tiny_run(world, tmp_path):
    """The arguments for two or three steps on an untrained network, and a few of the scenes."""
    for split, count in (("train", 4), ("val", 2)):
        for kind in ("images", "labels"):
            for path in sorted((world.data / kind / split).iterdir())[:count]:
                put(tmp_path / "data" / kind / split / path.name, path.read_bytes())
    shutil.copy(world.data / "data.yaml", tmp_path / "data")

    def arguments(head="Detect", channels=3):
        network = tiny_yolo(head, channels=channels)
        network.names = dict(enumerate(NAMES))
        return tmp_path / "data", saved(network, tmp_path / "tiny.pt"), tmp_path / "hard.pt"

    return arguments


def test_if_nothing_helps_nothing_is_written_and_the_training_is_kept(tiny_run, cli, monkeypatch):
    data, model, out = tiny_run()
    words = (
        "harden",
        "--data",
        data,
        "--model",
        model,
        "--out",
        out,
        "--against",
        "weather",
        "--epochs",
        1,
        "--no-audit",
    )
    failed = cli(*words)
    assert (failed.status, out.exists()) == (1, False)
    assert "It did not work, so no checkpoint was written" in failed.out
    monkeypatch.setattr(guard, "choose", take_the_first)
    monkeypatch.setattr(HardeningLearner, "backward", None)
    assert cli(*words, "--max-clean-drop", 1).status == 0
    assert sorted(path.name for path in out.parent.iterdir()) == ["data", "hard.pt", "tiny.pt"]


def take_the_first(snapshots, original, *_):
    return guard.Choice(snapshots[0].weights, {"hardened": 1}, original)


@pytest.mark.slow
@pytest.mark.parametrize(("head", "channels"), [("OBB", 3), ("OBB26", 3), ("Detect26", 1)])
def test_oriented_nms_free_and_grey_models_harden_into_their_own_kind(tiny_run, monkeypatch, head, channels):
    monkeypatch.setattr(guard, "choose", take_the_first)
    data, model, out = tiny_run(head, channels)
    result = advyolo.harden(data, model, out, against="both", epochs=1, audit=False)
    assert (result.worked, result.audit) == (None, None)
    before, after = (checkpoints.load(path).network for path in (model, out))
    assert type(after.model[-1]) is type(before.model[-1])
    assert list(after.state_dict()) == list(before.state_dict())
    assert not torch.equal(after.model[0].conv.weight, before.model[0].conv.weight.half().float())
    assert checkpoints.load(out).training["skipped"] == 0


def test_a_training_that_costs_too_much_is_followed_by_clean_training(tiny_run, monkeypatch):
    maps, offered = iter([0.6, 0.3]), []
    monkeypatch.setattr(held_out.HeldOut, "clean_map", lambda *_: next(maps))
    monkeypatch.setattr(guard, "choose", lambda snapshots, *_: offered.extend(snapshots))
    result = advyolo.harden(*tiny_run(), epochs=1, audit=False)
    assert [snapshot.name for snapshot in offered] == ["hardened", "recovered", "original"]
    assert len({float(snapshot.weights["model.0.conv.weight"].sum()) for snapshot in offered}) == 3
    assert "As trained, it costs 50%" in result.advice


@pytest.mark.slow
def test_hardening_against_attacks_raises_the_white_box_map_and_faces_a_hardened_source(world, tmp_path):
    before = world.v8.read_bytes()
    options = {"eps": 2, "epochs": 0.8, "max_clean_drop": 0.4, "source": world.other, "limit": 3, "conditions": False}
    result = advyolo.harden(world.data, world.v8, tmp_path / "hard.pt", **options)
    assert world.v8.read_bytes() == before
    assert result["after"]["white_box_map"] > result["before"]["white_box_map"] + 0.03
    assert result["after"]["transfer_map"] >= result["after"]["white_box_map"]
    assert result["after"]["conditions_map"] is None
    assert sorted(path.parent.name for path in tmp_path.glob("*/report.html")) == [
        "hard-audit",
        "hard-audit-hardened-source",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"against": "weather", "conditions": False}, "contradict"),
        ({"against": "weather", "source": "s.pt"}, "for attacks"),
        ({"eps": 0.5}, "--eps"),
        ({"condition": "hazze"}, "haze"),
    ],
)
def test_bad_options_are_refused_before_any_training(tiny_run, options, cause):
    with pytest.raises(InputError, match=cause):
        advyolo.harden(*tiny_run(), **options)
