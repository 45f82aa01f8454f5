"""The commands from end to end, on trained detectors. test_auditing.py has the audit's logic."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import fingerprint, pixels, put
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import advyolo
from advyolo.attacks.presets import PAPER
from advyolo.cli.arguments import COMMANDS
from advyolo.core.boxes import Boxes
from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.writing import write_description, write_labels
from advyolo.networks import checkpoints

QUICK = {
    "attack": "mi-fgsm",
    "eps": 8,
    "steps": 3,
    "limit": 6,
    "white_box": False,
    "conditions": False,
    "keep_images": True,
}


def row(results, name, eps):
    return next(row for row in results["attacks"] if (row["name"], row["eps"]) == (name, eps))


def failed(results):
    return {check["name"] for check in results["checks"] if check["passed"] is False}


@pytest.mark.slow
def test_the_demo_is_a_sound_audit_in_which_auto_beats_noise(tmp_path):
    results = advyolo.demo(out=tmp_path)
    assert failed(results) == set()
    assert json.loads((tmp_path / "results.json").read_text()) == json.loads(json.dumps(results))
    assert {row["name"] for row in results["attacks"]} == {"auto", PAPER, "noise", "smooth-noise"}
    assert row(results, "auto", 20)["atr"] > 0.5 + row(results, "noise", 20)["atr"]
    assert results["worst_case"]["yolov8n"]["curve"][-1]["beyond_noise"]["real"]
    assert [row["white_box"] for row in results["white_box"]] == [["yolov8n"]] * 2 + [["yolov5nu"]] * 2


@pytest.mark.slow
def test_every_figure_comes_from_the_saved_pixels(world, tmp_path):
    options = QUICK | {"attack": "auto"}
    results = advyolo.audit(world.data, [world.v8, world.other], tmp_path, source=world.source, **options)
    cell = row(results, "auto", 8)
    folder = tmp_path / cell["folder"]
    scores = advyolo.evaluate(folder, [world.v8, world.other])
    for name, clean in results["clean"].items():
        assert cell["asr"][name] == pytest.approx(1 - scores[name]["map"] / clean["map"], abs=1e-4)
    assert cell["atr"] == pytest.approx(np.mean(list(cell["asr"].values())))
    pairs = [
        (pixels(world.data / "images" / "val" / path.name), pixels(path)) for path in (folder / "images").iterdir()
    ]
    assert {np.abs(clean - attacked).max() for clean, attacked in pairs} == {8}
    assert cell["psnr"] == pytest.approx(np.mean([peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs]))
    ssims = [structural_similarity(*pair, data_range=255, channel_axis=2) for pair in pairs]
    assert cell["ssim"] == pytest.approx(np.mean(ssims), abs=1e-4)
    with (tmp_path / "results.csv").open(newline="") as file:
        line = next(r for r in csv.DictReader(file) if (r["attack"], r["eps"], r["target"]) == ("auto", "8", "yolov8n"))
    assert float(line["asr"]) == cell["asr"]["yolov8n"]


@pytest.mark.slow
def test_sources_are_trained_once_outlast_the_cache_and_leave_the_inputs_alone(world, tmp_path, cli, monkeypatch):
    def audit(name):
        options = "--source-minutes", 0.02, "--limit", 2, "--eps", 32, "--steps", 1, "--base", world.other, "--json"
        options += "--no-conditions", "--keep-images"
        return cli("audit", "--data", world.data, "--target", world.v8, *options, "--out", tmp_path / name)

    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    before = fingerprint(world.data), world.v8.read_bytes(), world.other.read_bytes()
    first, second = audit("a"), audit("b")
    assert ("it is kept at" in first.err, "it is kept at" in second.err) == (True, False)
    assert [row["knows"]["yolov8n"] for row in first.json["attacks"] if row["sources"]] == ["base", "data"]
    assert {threat["knows"] for threat in first.json["threats"]} == {"data", "base", "weights"}
    assert "enough-images" in failed(first.json)
    assert fingerprint(tmp_path / "a", "*.png") == fingerprint(tmp_path / "b", "*.png") != {}
    shutil.rmtree(tmp_path / "cache")
    assert audit("a").json == first.json
    assert (fingerprint(world.data), world.v8.read_bytes(), world.other.read_bytes()) == before


def test_the_base_that_a_detector_began_from_is_named_and_makes_it_a_stronger_source(real, zoo, tmp_path):
    tuned, options = zoo / "yolov8n-tuned.pt", QUICK | {"limit": 1, "imgsz": 64, "tile": False, "eps": 64, "steps": 1}
    result = advyolo.audit(real / "nwpu", tuned, tmp_path / "a", source=zoo / "yolov8n.pt", **options)
    assert "add --base yolov8n-obb.pt, from which" in result.verdict[0]
    result = advyolo.audit(real / "nwpu", zoo / "yolov8n.pt", tmp_path / "b", source=tuned, **options)
    assert {threat.knows for threat in result.threats} == {"base"}


@pytest.mark.slow
def test_a_source_saved_under_another_name_is_white_box(world, tmp_path):
    twin = checkpoints.load(world.v8)
    twin.network.half()
    checkpoints.save(twin, tmp_path / "twin.pt")
    results = advyolo.audit(world.data, [world.v8, world.other], tmp_path / "run", source=tmp_path / "twin.pt", **QUICK)
    assert "sources-are-not-targets" in failed(results)
    assert results["attacks"][0]["white_box"] == ["yolov8n"]
    assert results["attacks"][0]["atr"] == results["attacks"][0]["asr"][world.other.stem]


@pytest.mark.slow
def test_images_without_labels_measure_agreement(world, tmp_path):
    results = advyolo.audit(
        world.data / "images" / "val", [world.v8, world.other], tmp_path, source=world.other, **QUICK
    )
    assert results["clean"]["yolov8n"]["map"] == 1
    assert results["attacks"][0]["asr"][world.other.stem] > results["attacks"][1]["asr"][world.other.stem]
    assert "agreement, not accuracy" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_large_scene_is_tiled_by_default(world, scenes, tmp_path, cli):
    scene = np.vstack([np.hstack(scenes.images[row : row + 6]) for row in (0, 6)])
    boxes = Boxes.joined([scenes.objects[index].shifted(192 * (index % 6), 192 * (index // 6)) for index in range(12)])
    (tmp_path / "in" / "images").mkdir(parents=True)
    Image.fromarray(scene).save(tmp_path / "in" / "images" / "scene.png")
    write_labels(tmp_path / "in" / "labels" / "scene.txt", boxes, (1152, 384), scenes.dataset.names)
    write_description(tmp_path / "in", scenes.dataset.names)
    tiled, shrunk = (
        cli("evaluate", "--data", tmp_path / "in", "--target", world.v8, "--json", *more)
        for more in ([], ["--no-tile"])
    )
    assert "tiles" in tiled.err
    assert tiled.json["yolov8n"]["map50"] > 0.4 + shrunk.json["yolov8n"]["map50"]
    results = advyolo.audit(
        tmp_path / "in", world.v8, tmp_path / "run", source=world.v8, **QUICK | {"eps": 16, "steps": 5}
    )
    assert results["attacks"][0]["asr"]["yolov8n"] > 0.7
    assert (
        np.abs(pixels(tmp_path / "run" / results["attacks"][0]["folder"] / "images" / "scene.png") - scene).max() == 16
    )


@pytest.mark.parametrize("name", ["dota", "visdrone"])
def test_an_adversarial_dataset_keeps_flags_regions_and_corners(real, tmp_path, name):
    advyolo.attack(real / name, None, tmp_path, attack="noise", imgsz=2000)
    for before, after in zip(*(DatasetReader(path).open().samples for path in (real / name, tmp_path)), strict=True):
        assert sorted(before.boxes.kinds) == sorted(after.boxes.kinds)
        np.testing.assert_allclose(after.boxes.objects.polygons, before.boxes.objects.polygons, atol=0.01)


def test_two_files_of_one_stem_are_told_apart(world, tmp_path):
    paths = [
        put(tmp_path / name / "weights" / "best.pt", model.read_bytes())
        for name, model in (("a", world.v8), ("b", world.other))
    ]
    assert list(advyolo.evaluate(world.data, paths, limit=2)) == ["a/weights/best.pt", "b/weights/best.pt"]


FAULTS = {
    "missing data": (lambda root: shutil.rmtree(root / "data"), "data: no such"),
    "missing model": (lambda root: (root / "m.pt").unlink(), "m.pt: no such"),
    "non-model": (lambda root: put(root / "m.pt", "hello"), "m.pt: not a detector"),
    "damaged image": (
        lambda root: put(path := root / "data/images/val/0439.png", path.read_bytes()[:999]),
        "0439.png: damaged",
    ),
    "bad label": (lambda root: put(root / "data/labels/val/0439.txt", "0 0.5 0.5\n"), "0439.txt, line 1: expected"),
    "bad training label": (
        lambda root: put(root / "data/labels/train/0007.txt", "0 1\n"),
        "0007.txt, line 1: expected",
    ),
    "damaged training image": (
        lambda root: put(path := root / "data/images/train/0007.png", path.read_bytes()[:999]),
        "0007.png: damaged",
    ),
    "classes": (
        lambda root: write_description(root / "data", ["airplane", "silo", "ship"], "images/train", "images/val"),
        "m.pt: its classes",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_exits_2_with_one_message_before_any_work(world, tmp_path, cli, fault):
    shutil.copytree(world.data, tmp_path / "data")
    shutil.copy(world.v8, tmp_path / "m.pt")
    damage, message = FAULTS[fault]
    damage(tmp_path)
    given = "--data", tmp_path / "data", "--target", tmp_path / "m.pt", "--out", tmp_path / "run"
    result = cli("audit", *given, "--every-image", "--json")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_a_sampled_audit_names_a_damaged_image_when_its_turn_comes(world, tmp_path, cli):
    shutil.copytree(world.data, tmp_path / "data")
    damage, message = FAULTS["damaged image"]
    damage(tmp_path)
    result = cli("audit", "--data", tmp_path / "data", "--target", world.v8, "--no-attacks", "--out", tmp_path / "run")
    assert (result.status, result.out) == (2, "")
    assert message in result.err.splitlines()[-1]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_parses(command, capsys):
    from advyolo.cli.arguments import parser

    with pytest.raises(SystemExit):
        parser().parse_args([command, "--help"])
    assert parser().parse_args(capsys.readouterr().out.splitlines()[-1].split()[1:]).command == command


def test_small_commands_print_for_people_and_for_programs(world, cli):
    for arguments, key, words in [
        (("data", world.data), "classes", "storage tank"),
        (("info", world.source), "gflops", "GFLOPs"),
        (("evaluate", "--data", world.data, "--target", world.v8, "--limit", 2), "yolov8n", "mAP50"),
    ]:
        assert key in cli(*arguments, "--json").json
        assert words in cli(*arguments).out
