"""What is computed again and what is not: a folder grows, and nothing stale comes back."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import analytic
import numpy as np
import pytest
import torch
from helpers import fingerprint, picture, put

import advyolo
from advyolo.conditions.condition import conditions_of
from advyolo.core import keys
from advyolo.core.classes import ClassLink
from advyolo.core.files import resolve_from
from advyolo.core.runtime import OutOfTime, stop_if_abandoned
from advyolo.datasets import framing
from advyolo.datasets.images.image_file import ImageFile
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute import task, workers
from advyolo.engine.compute.task import Task
from advyolo.engine.compute.workers import Work, Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.engine.store import cache
from advyolo.engine.trained_models import BackgroundTrainer, kept_model
from advyolo.engine.variants import Conditioned
from advyolo.networks import building, checkpoints
from advyolo.networks.loss import TrainingLoss

SMALL = {"attack": "i-fgsm", "eps": 8, "steps": 1, "limit": 2}
STRENGTH = 1.0


@pytest.fixture
def work(monkeypatch):
    """The cells that were attacked, and the targets that were run, since it was last called."""
    attacked, scored, attack, detect = set(), set(), Task._attacked, Task._detected
    monkeypatch.setattr(Task, "_attacked", lambda task, *a: (attacked.add(task.variant.label), attack(task, *a))[1])
    monkeypatch.setattr(Task, "_detected", lambda task, *a: (scored.add(a[0].name), detect(task, *a))[1])

    def since():
        done = set(attacked), set(scored)
        attacked.clear(), scored.clear()
        return done

    return since


@pytest.mark.slow
def test_a_folder_grows_by_only_its_new_cells(world, tmp_path, work):
    def audit(targets=world.v8, **more):
        return advyolo.audit(
            world.data,
            targets,
            tmp_path,
            source=world.other,
            **SMALL | {"white_box": False, "condition": "haze:1"} | more,
        )

    first, _ = audit(), work()
    audit(attack=["i-fgsm", "pgd-10"])
    assert {label.split()[0] for label in work()[0]} == {"pgd-10"}
    assert audit(eps=[8, 7]).attacks[-3:] == first.attacks
    assert {label.split()[1] for label in work()[0]} == {"ε=7"}
    assert audit([world.v8, world.source]).attacks[0].asr["yolov8n"] == first.attacks[0].asr["yolov8n"]
    attacked, scored = work()
    assert (attacked <= {"noise ε=8", "smooth-noise ε=8"}, scored) == (True, {"advyolo-cf-n"})  # noise is not stored
    audit()
    shutil.rmtree(tmp_path / "adversarial")
    assert audit(min_map=1).missed
    assert (work(), (tmp_path / "adversarial").exists()) == ((set(), set()), False)
    with pytest.raises(advyolo.InputError, match="differs in data"):
        audit(limit=3)


def test_a_change_of_our_code_or_of_the_device_is_computed_again(world, tmp_path, work, monkeypatch):
    def attacks():
        advyolo.attack(world.data, world.v8, tmp_path / "out", **SMALL)
        return bool(work()[0])

    assert [attacks(), attacks()] == [True, False]
    monkeypatch.setattr(workers, "device_name", lambda _: "another")
    assert [attacks(), attacks()] == [True, False]
    package = shutil.copytree(keys.Path(advyolo.__file__).parent, tmp_path / "advyolo")
    monkeypatch.setattr(keys, "__file__", str(package / "core" / "keys.py"))
    monkeypatch.setattr(keys, "_code_digest", keys._code_digest.__wrapped__)
    put(package / "reports" / "pages.py", "")
    steps = package / "attacks" / "steps.py"
    put(steps, "# A comment.\n" + steps.read_text().replace('"""', '"""Another docstring. ', 1))
    assert "Another docstring" in steps.read_text()
    assert not attacks()
    put(package / "attacks" / "steps.py", "")
    assert attacks()


def test_an_extra_is_in_the_keys_of_only_the_models_that_use_it(monkeypatch):
    def identities(installed):
        found = [SimpleNamespace(version="1")]
        monkeypatch.setattr(keys, "distributions", lambda name: found if name in installed else [])
        keys.library_versions.cache_clear()
        return [
            keys._code_digest.__wrapped__(),
            *(cache._identity(Model("m", Path(f), "")) for f in ("m.pt", "m.onnx")),
        ]

    before, after = identities(["torch"]), identities(["torch", "onnxruntime", "transformers", "timm"])
    keys.library_versions.cache_clear()
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]


def test_exported_detections_hold_only_the_last_runs_and_the_users_own_files(tmp_path):
    data, folder = analytic.dataset(tmp_path / "data", 2), tmp_path / "detections"
    advyolo.evaluate(data, [analytic.squares("a"), analytic.squares("b"), analytic.squares("c")], detections=folder)
    put(folder / "a" / "notes.json", "mine")
    advyolo.evaluate(data, analytic.squares("c"), detections=folder)
    assert [str(path.relative_to(folder)) for path in sorted(folder.glob("[a-z]/*"))] == [
        "a/notes.json",
        "c/clean.json",
    ]
    assert not (folder / "b").exists()


@pytest.fixture
def trainings(tmp_path, monkeypatch):
    """Two trainings that each end only once both are running, and a trainer on two lanes."""

    def training(name):
        def run(path, device):
            running.append(name)
            while len(running) < 2:
                stop_if_abandoned()
                time.sleep(0.001)
            put(path, name)

        recipe = SimpleNamespace(budget=SimpleNamespace(minutes=None), shards=1)
        return SimpleNamespace(key=name, cached_path=tmp_path / "cache" / name, recipe=recipe, run=run)

    running = []
    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    torch.set_num_threads(2)
    two_lanes = Workers({"device": "cpu"})
    with BackgroundTrainer.open(tmp_path, two_lanes) as trainer:
        yield SimpleNamespace(a=training("a"), b=training("b"), running=running, trainer=trainer, workers=two_lanes)


def test_trainings_leave_the_run_a_lane_until_it_waits_for_them(trainings, tmp_path):
    trainings.workers.deadline = time.monotonic() + 60  # so that a failure ends
    for _ in range(2):
        trainings.trainer.start({"a": trainings.a, "b": trainings.b})
    while not trainings.running:
        time.sleep(0.001)
    trainings.workers.run("", [Work(lambda items, _: items, range(4), lambda _: (640, 640))])
    assert trainings.running == ["a"]
    for name in "ab":
        trainings.trainer.finish(name, getattr(trainings, name))
    assert [kept_model(tmp_path, each).read_text() for each in (trainings.a, trainings.b)] == trainings.running


def test_a_training_stops_at_the_deadline_and_none_starts_after_it(trainings):
    trainings.workers.deadline = time.monotonic() + 0.05
    with pytest.raises(OutOfTime):
        trainings.trainer.start({"a": trainings.a})
        trainings.trainer.finish("a", trainings.a)
    with pytest.raises(OutOfTime):
        trainings.trainer.finish("b", trainings.b)
    assert "b" not in trainings.running


def test_the_pace_is_that_of_the_finished_batches(tmp_path, monkeypatch):
    """On a clock that only the detector moves, by 3 s for each image that it passes."""

    class Slow(analytic.Squares):
        def forward(self, images):
            clock[0] += 3 * len(images)
            return super().forward(images)

    clock = [0.0]
    setup = Setup.open(analytic.dataset(tmp_path, 12), {}, [analytic.squares(module=Slow())])
    (target,) = setup.targets
    monkeypatch.setattr(task, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    with Experiment.open(setup, None, {}) as experiment:
        assert experiment.seconds_per_image(target) is None
        experiment.run([Cell(advyolo.preset("i-fgsm", 4, 5), (target,))], [target])
        pace = experiment.pace
        assert [pace.step(target), pace.scoring(target), experiment.seconds_per_image(target)] == pytest.approx([3] * 3)


def test_a_users_own_part_is_never_taken_from_an_earlier_run(world, tmp_path, monkeypatch):
    def step(gradient, batch):
        return gradient.sign() * STRENGTH

    options = SMALL | {"attack": replace(advyolo.preset("i-fgsm"), step=step)}
    first = advyolo.attack(world.data, world.v8, tmp_path, **options)
    monkeypatch.setitem(globals(), "STRENGTH", 4.0)
    assert advyolo.attack(world.data, world.v8, tmp_path, **options).psnr == pytest.approx(first.psnr - 12, abs=0.3)


def test_an_edit_of_the_names_beside_a_model_is_noticed(world, tmp_path):
    from advyolo.core.classes import ClassMap
    from advyolo.detectors.handles import open_models

    model, digests = shutil.copy(world.v8, tmp_path / "m.pt"), set()
    for names in ("a\nb\nc", "b\na\nc"):
        put(tmp_path / "m.names", names)
        digests.add(open_models([model], torch.device("cpu"), ClassMap())[0].digest)
    assert len(digests) == 2


def test_an_image_that_is_replaced_during_a_run_is_refused(tmp_path):
    def replacing(image):
        picture(tmp_path / "images" / "3.png", 64, 64)
        return np.zeros((0, 4)), [], []

    with pytest.raises(advyolo.InputError, match=r"3\.png: was changed"):
        advyolo.evaluate(analytic.dataset(tmp_path, 4), advyolo.Function(replacing, analytic.NAMES), batch=1)


def test_a_rerun_mends_lost_labels_and_damaged_images(tmp_path):
    data = analytic.dataset(tmp_path / "data", 3)
    advyolo.attack(data, None, tmp_path / "out", attack="noise")
    before = [fingerprint(tmp_path / "out", pattern) for pattern in ("*.png", "*.txt", "*.yaml")]
    (tmp_path / "out" / "labels" / "0.txt").unlink()
    (tmp_path / "out" / "data.yaml").unlink()
    put(tmp_path / "out" / "images" / "1.png", "")
    advyolo.attack(data, None, tmp_path / "out", attack="noise")
    assert [fingerprint(tmp_path / "out", pattern) for pattern in ("*.png", "*.txt", "*.yaml")] == before


@pytest.mark.parametrize("name", ["auto", "auto-white-box", "i-fgsm", "dba-ti-mi-fgsm"])
def test_merged_classes_are_all_attacked(tmp_path, name):
    """The data's one class is the model's second, and its first never fires."""
    data, merged = analytic.dataset(tmp_path / "data", 2), {"car": "vehicle", "van": "vehicle", "ship": ""}
    model = analytic.squares(names=("van", "car"), channels=(2, 1))
    advyolo.attack(data, model, tmp_path / "out", attack=name, eps=16, class_map=merged)
    clean, attacked = (advyolo.evaluate(each, model, class_map=merged)["squares"] for each in (data, tmp_path / "out"))
    assert attacked.outcomes["found"] < 2 < clean.outcomes["found"]


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n", "yolov5n-anchor"])
def test_training_teaches_a_merged_class_as_the_one_that_the_model_sees(name):
    network, x = (
        building.build(name, ["car", "van"]),
        torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)),
    )
    biases = [bias for key, bias in network.named_parameters() if key.endswith("bias") and len(bias) in (2, 21)]
    for bias in biases:
        bias.data.view(-1, 2 if len(bias) == 2 else 7)[:, -2:] = torch.tensor([-9.0, -3.0])
    objects = [analytic.Boxes.of([8, 8, 40, 40], [0])] * 2
    TrainingLoss(network)(network(x), objects, x, ClassLink(["vehicle"] * 2, ["vehicle"])).backward()
    car, van = sum(bias.grad.view(-1, 2 if len(bias) == 2 else 7)[:, -2:].abs().sum(0) for bias in biases)
    assert car == 0 < van


def test_time_is_divided_among_the_lanes_that_are_at_work():
    torch.set_num_threads(2)
    for undone, peers in ((range(4), 2), ([3], 1)):
        kept = []
        job = Work(
            lambda _, place: [place.peers], range(4), lambda _: (640, 640), kept.append, lambda i, u=undone: i not in u
        )
        Workers({"device": "cpu"}).run("", [job])
        assert set(kept) == {peers}


@pytest.mark.slow
def test_models_of_one_skeleton_and_seed_start_apart(tmp_path):
    data, first = analytic.dataset(tmp_path / "data", 5), []
    for name in ("yolov8n", "advyolo-cf-n"):
        advyolo.train(data, name, tmp_path / f"{name}.pt", epochs=1e-6, imgsz=64)
        first.append(checkpoints.load(tmp_path / f"{name}.pt").network.model[0].conv.weight.flatten())
    assert abs(torch.cosine_similarity(*first, 0)) < 0.3


def test_a_path_with_a_drive_is_not_below_the_file_that_states_it(tmp_path):
    assert not resolve_from(tmp_path, r"C:\data").is_relative_to(tmp_path)
    assert resolve_from(tmp_path, r"a\b") == tmp_path / "a" / "b"


def test_an_image_is_decoded_once_for_all_the_conditions(world, tmp_path, monkeypatch):
    reads, read = [], ImageFile.read
    monkeypatch.setattr(ImageFile, "read", lambda image: reads.append(image.path) or read(image))
    monkeypatch.setattr(framing._resized.cache, "_Cache__maxsize", 24 * 192 * 192 * 3)  # far from the whole dataset
    framing._resized.cache_clear()
    setup = Setup.open(world.data, {"limit": 32, "batch": 2}, [world.v8])
    versions = [Conditioned(condition, 0) for condition in conditions_of(["blur"])]
    with Experiment.open(setup, None, {}, resamples=0) as experiment:
        experiment.scores(versions, setup.targets)
    assert (len(versions), len(reads), len(set(reads))) == (3, 32, 32)


def test_whoever_changes_an_images_pixels_changes_only_a_copy(scenes):
    sample, whole = scenes.dataset.samples[0], framing.Framing(192)
    whole.pixels(sample)[:] = 0
    np.testing.assert_array_equal(whole.pixels(sample), sample.image.read())
