"""Other tools' images coming in, regions, and results going out."""

import csv
import json
from pathlib import Path

import analytic
import cv2
import numpy as np
import pytest
import rasterio.features
import rasterio.warp
import torch
from analytic import squares
from helpers import fingerprint, pixels
from hypothesis import given, strategies as st
from matplotlib.path import Path as Outline
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import advyolo
from advyolo.core.boxes import Boxes, hull
from advyolo.core.regions import region_mask
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.reading import DatasetReader

QUICK = {"attack": "noise", "eps": 2, "conditions": False}


@given(st.floats(-9, 50), st.floats(-9, 40), st.floats(1, 30), st.floats(1, 30), st.sampled_from([0, 17.3, 90, 130.1]))
def test_a_region_is_the_pixels_whose_centres_are_in_a_box_or_all_the_others(x, y, width, height, angle):
    corners = cv2.boxPoints(((x + 0.0123, y + 0.0321), (width, height), angle))[None]
    boxes, centres = Boxes.of(hull(corners), [0], corners=corners), np.indices((40, 30)).reshape(2, -1).T + 0.5
    expected = Outline(corners[0]).contains_points(centres).reshape(40, 30).T
    np.testing.assert_array_equal(region_mask("objects", boxes, (40, 30), None), expected)
    np.testing.assert_array_equal(region_mask("background", boxes, (40, 30), None), ~expected)


@pytest.mark.parametrize("region", ["objects", "background"])
def test_an_attack_keeps_to_its_region(tmp_path, region):
    data = analytic.dataset(tmp_path / "data", 2)
    advyolo.attack(data, squares(), tmp_path / "out", attack="auto-white-box", eps=8, region=region)
    image, boxes = analytic.scene(0)
    result = advyolo.audit(data, squares(), tmp_path / "run", region=region, keep_images=True, **QUICK | {"eps": 8})
    for folder in (tmp_path / "out", *(tmp_path / "run" / cell.folder for cell in result.cells)):
        changed = (pixels(folder / "images" / "0.png") != image).any(2)
        assert set(np.ptp(image, 2)[changed] > 0) == {region == "objects"}
    assert (result.white_box[0].scores["squares"].outcomes["invented"] > 0) == (region == "background")
    assert f"only the {region}" in result.verdict[0]
    in_memory = advyolo.perturb(squares(), image, boxes.xyxy, eps=8, steps=2, region=region)
    assert set(np.ptp(image, 2)[(in_memory != image).any(2)] > 0) == {region == "objects"}


@pytest.mark.slow
def test_images_attacked_by_the_toolboxs_pgd_come_in_with_their_eps_and_asr(world, tmp_path):
    from advyolo.networks import checkpoints
    from advyolo.paper.bench.references import toolbox_pgd

    samples, cpu = DatasetReader(world.data).open(limit=6).samples, torch.device("cpu")
    clean = torch.from_numpy(np.stack([sample.image.read() for sample in samples])).permute(0, 3, 1, 2) / 255
    attacked = toolbox_pgd(checkpoints.load(world.v8).network, 192, cpu)(clean, [s.boxes for s in samples], 5)
    for sample, image in zip(samples, (255 * attacked).round().byte().permute(0, 2, 3, 1).numpy(), strict=True):
        write_png(tmp_path / "pgd" / "images" / f"{sample.id}.png", image)
        analytic.write_labels(tmp_path / "pgd" / "labels" / f"{sample.id}.txt", sample.boxes, (192, 192), NAMES)
    analytic.write_description(tmp_path / "pgd", NAMES)
    result = advyolo.audit(world.data, world.v8, tmp_path / "run", limit=6, images_from=tmp_path / "pgd", **QUICK)
    theirs, scored = result.attacks[-1], advyolo.evaluate(tmp_path / "pgd", world.v8)["yolov8n"].map
    assert (theirs.name, theirs.eps) == ("from pgd", 5)
    assert theirs.asr["yolov8n"] == pytest.approx(1 - scored / result.clean["yolov8n"].map)
    (pair,) = (row for row in result.comparisons if row.get("target"))
    (ours,) = (cell for cell in result.searches if cell.eps == 5)
    assert pair["difference"] == pytest.approx(theirs.asr["yolov8n"] - ours.asr["yolov8n"])
    assert theirs.asr["yolov8n"] > 0.5


NAMES = ("airplane", "storage tank", "ship")


def test_their_images_count_in_the_worst_case_but_measure_no_attacker(tmp_path):
    data, theirs = analytic.dataset(tmp_path / "data", 2), analytic.dataset(tmp_path / "theirs", 2, contrast=0)
    result = advyolo.audit(
        data, squares(gain=2), tmp_path / "run", images_from=theirs, white_box=False, **QUICK | {"eps": 20}
    )
    worst = result.worst_case["squares"]
    assert (result.attacks[-1].eps, worst.curve[0].attack, worst.curve[0].asr, worst.knows) == (
        17,
        "from theirs",
        1,
        None,
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "1.png").unlink(), "no image named 1"),
        (lambda folder: write_png(folder / "1.png", np.zeros((9, 9, 3), np.uint8)), "is 9×9 px"),
        (lambda folder: (folder / "1.bmp").write_bytes(b""), "could be 1"),
    ],
)
def test_images_that_cannot_be_paired_are_refused_before_any_work(tmp_path, damage, cause):
    damage(analytic.dataset(tmp_path / "theirs", 2, contrast=0) / "images")
    with pytest.raises(advyolo.InputError, match=cause):
        advyolo.audit(
            analytic.dataset(tmp_path / "in", 2), squares(), tmp_path / "run", images_from=tmp_path / "theirs", **QUICK
        )
    assert not (tmp_path / "run").exists()


def coco_map(labels, results):
    truth = COCO(labels)
    scoring = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


def test_exported_detections_give_our_map_in_pycocotools_and_here(world, tmp_path):
    options = QUICK | {"eps": 40, "limit": 5, "white_box": False}
    result = advyolo.audit(world.data, world.v8, tmp_path / "run", detections=tmp_path / "out", **options)
    cell, folder = result.attacks[0], tmp_path / "out" / "yolov8n"
    for name, score in (("clean", result.clean["yolov8n"]), (cell.id, cell.scores["yolov8n"])):
        assert coco_map(tmp_path / "out" / "labels.json", folder / f"{name}.json") == pytest.approx(score.map, abs=1e-4)
    assert advyolo.evaluate(world.data, folder / "clean.json", limit=5)["clean"].map == result.clean["yolov8n"].map
    with (tmp_path / "run" / "images.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["cell"] == cell.id]
    assert [sum(int(row[fate]) for row in rows) for fate in ("found", "invented")] == [
        cell.scores["yolov8n"].outcomes[fate] for fate in ("found", "invented")
    ]
    assert (len(rows), np.mean([float(row["psnr"]) for row in rows])) == (5, pytest.approx(cell.psnr))


def test_exported_detections_keep_the_ids_of_coco_annotations(real, zoo, tmp_path):
    (labels,), images = (real / "nwpu-coco").rglob("*.json"), real / "nwpu" / "positive image set"
    advyolo.evaluate(labels, zoo / "yolov8n.pt", images=images, limit=2, detections=tmp_path, class_map=[])
    theirs, ours = (json.loads(path.read_text()) for path in (labels, tmp_path / "labels.json"))
    names = {image["id"]: image["file_name"] for image in theirs["images"]}
    assert [names[image["id"]] for image in ours["images"]] == [image["file_name"] for image in ours["images"]]


def test_geojson_lies_on_the_scenes_ground(tmp_path):
    image, boxes = analytic.scene(0)
    analytic.dataset(tmp_path / "data", 1).joinpath("images", "0.png").unlink()
    place = {"crs": "EPSG:32616", "transform": rasterio.Affine(0.5, 0, 700000, 0, -0.5, 3700000)}
    with rasterio.open(tmp_path / "data/images/0.tif", "w", "GTiff", 128, 128, 3, dtype="uint8", **place) as file:
        file.write(image.repeat(2, 0).repeat(2, 1).transpose(2, 0, 1))
    advyolo.evaluate(tmp_path / "data", squares(), detections=tmp_path / "out")
    features = json.loads((tmp_path / "out" / "squares" / "clean.geojson").read_text())["features"]
    ground = [
        rasterio.features.bounds(rasterio.warp.transform_geom("EPSG:4326", place["crs"], f["geometry"]))
        for f in features
    ]
    expected = boxes.xyxy[:, [0, 3, 2, 1]].astype(float) * [1, -1, 1, -1] + [700000, 3700000] * 2
    assert sorted(np.round(ground, 2).tolist()) == sorted(expected.tolist())


@pytest.mark.slow
def test_an_audit_keeps_only_changes_until_its_images_are_asked_for(world, tmp_path):
    options = {"source": world.other, "attack": "auto", "eps": 33, "steps": 2, "limit": 2, "white_box": False}
    audit = advyolo.audit(world.data, world.v8, tmp_path / "run", conditions=False, knows="base", **options)
    assert (list(tmp_path.rglob("*.png")), audit.attacks[0].folder) == ([], None)
    small = sum(path.stat().st_size for path in tmp_path.glob(f"run/adversarial/{audit.attacks[0].id}/*/*"))
    (kept, *_) = advyolo.audit(
        world.data, world.v8, tmp_path / "run", conditions=False, keep_images=True, **options
    ).attacks
    assert kept.seconds_per_image == audit.attacks[0].seconds_per_image
    advyolo.attack(world.data, world.other, tmp_path / "out", eps=33, steps=2, limit=2)
    assert fingerprint(tmp_path / "run" / kept.folder, "*.png") == fingerprint(tmp_path / "out", "*.png")
    assert small < 0.4 * sum(path.stat().st_size for path in tmp_path.glob("out/images/*"))


def test_show_draws_each_images_boxes_in_their_colours():
    (image, boxes), model = analytic.scene(0), squares()
    sheet = np.asarray(advyolo.show(model, image, advyolo.perturb(model, image, attack="auto-white-box", eps=8)))
    left, top = (10 * boxes.xyxy[0, :2] + [80, 26]).astype(int)
    assert [sheet[top, left + shift].tolist() for shift in (0, 648)] != [[43, 255, 136]] * 2
    assert sheet[top, left].tolist() == [43, 255, 136]


@pytest.mark.slow
def test_the_example_notebook_runs(world, tmp_path, monkeypatch):
    notebook = json.loads((Path(__file__).parents[1] / "docs" / "example.ipynb").read_text())
    first, *others = ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("advyolo.demo_files", lambda: (world.data, world.source, [world.v8]), raising=False)
    exec("\n".join([first, *others]).replace("limit=30", "limit=4"), names := {})
    assert names["result"].verdicts["yolov8n"].fate == "not robust"
