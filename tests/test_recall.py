"""Recall and false alarms, against a plain matcher that shares no code with ours."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from helpers import detector, put

import advyolo
from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT, Boxes
from advyolo.datasets.reading import DatasetReader
from advyolo.engine.scoring import score
from advyolo.metrics import rates

DETECTORS = {"nwpu": "yolov8n-tuned.pt", "ssdd": "yolo26n-sar.pt", "hit-uav": "yolo26n-thermal.pt"}


def iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def plain_count(detections, dataset, confidence, weights=None):
    """Each detection, best first, takes the free object of its class that it overlaps most, if by half or more."""
    found, objects, false_alarms = Counter(), Counter(), 0
    for boxes, sample, weight in zip(detections, dataset.samples, weights or [1] * len(dataset), strict=True):
        labels = list(zip(sample.boxes.xyxy.tolist(), sample.boxes.labels.tolist(), strict=True))
        free = set(range(len(labels)))
        rows = zip(boxes.scores.tolist(), boxes.xyxy.tolist(), boxes.labels.tolist(), strict=True)
        for sureness, box, label in sorted(rows, key=lambda row: -row[0]):
            overlap, best = max(
                ((iou(box, labels[at][0]), at) for at in free if labels[at][1] == label), default=(0, 0)
            )
            if sureness >= confidence and overlap >= 0.5:
                free.remove(best)
            elif sureness >= confidence:
                false_alarms += weight
        for at, (box, label) in enumerate(labels):
            side = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
            for group in ("all", dataset.names[label], ("small", "medium", "large")[(side >= 32) + (side >= 96)]):
                objects[group] += weight
                found[group] += weight * (at not in free)
    return found, objects, false_alarms


def assert_agree(detections, dataset):
    """Unweighted, and then with weights, which change the shares but not the counts."""
    found, objects, false_alarms = plain_count(detections, dataset, 0.25)
    assert found["all"] and false_alarms
    for weights in ([1] * len(dataset), [1 + at % 3 for at in range(len(dataset))]):
        ours = score(detections, dataset, 0.25, rates.resamples(len(dataset), 0, 20, np.array(weights))).record()
        assert +Counter(ours.found_by_class | ours.found_by_size) + Counter(all=found["all"]) == +found
        assert +Counter(ours.objects | ours.objects_by_size) + Counter(all=objects["all"]) == objects
        assert ours.false_alarms == false_alarms
        hit, there, wrong = plain_count(detections, dataset, 0.25, weights)
        shares = {"all": ours.recall} | ours.recall_by_class | ours.recall_by_size
        assert {group: shares[group] for group in there} == pytest.approx({g: hit[g] / there[g] for g in there})
        assert ours.false_alarms_per_image == pytest.approx(wrong / sum(weights))
    for row in ours.by_confidence[2::5]:
        hit, there, wrong = plain_count(detections, dataset, row.confidence, weights)
        assert (row.recall, row.false_alarms_per_image) == pytest.approx(
            (hit["all"] / there["all"], wrong / sum(weights))
        )


@pytest.mark.parametrize("name", DETECTORS)
def test_counts_equal_a_plain_matchers_on_real_labels(real, name):
    """Two jittered detections for each label, some of the wrong class, make crowded objects compete."""
    dataset, rng = DatasetReader(real / name).open(limit=40), np.random.default_rng(0)
    detections = []
    for sample in dataset.samples:
        twice = Boxes.joined([sample.boxes] * 2)
        xyxy = twice.xyxy + rng.normal(0, 0.12, twice.xyxy.shape) * np.tile(twice.sides, 2)
        labels = np.where(rng.random(len(twice)) < 0.1, 0, twice.labels)
        detections.append(Boxes.of(xyxy, labels, rng.random(len(twice))))
    assert_agree(detections, dataset)


@pytest.mark.slow
@pytest.mark.parametrize("name", DETECTORS)
def test_counts_equal_a_plain_matchers_for_real_detectors(real, zoo, name):
    dataset, model = DatasetReader(real / name).open(limit=6), detector(zoo / DETECTORS[name])
    classes = np.array([dataset.names.index(each) for each in model.names])
    detections = [model.predict([sample.image.read()])[0].relabelled(classes) for sample in dataset.samples]
    assert_agree(detections, dataset)


def test_difficult_objects_and_crowds_count_neither_way(real):
    dataset = DatasetReader(real / "ssdd").open(limit=1)
    places = [(0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (60, 0, 100, 40)]
    truth = Boxes.of(places, [0] * 4, kinds=[OBJECT, DIFFICULT, DIFFICULT, CROWD])
    found = Boxes.of([places[0], places[0], places[1], (70, 10, 80, 20), (0, 50, 10, 60)], [0] * 5)
    ours = score([found], replace(dataset, samples=(replace(dataset.samples[0], boxes=truth),)), 0.25).accuracy
    assert (ours.recall, sum(ours.objects.values()), ours.false_alarms, ours.false_alarms_per_km2) == (1, 1, 2, None)


@pytest.mark.parametrize(
    ("crs", "pixel", "corner", "square_km"),
    [
        ("EPSG:32631", 10, (500_000, 1_000_000), 1),
        ("EPSG:3857", 10, (0, 8_399_738), 0.251),  # at 60° north, Web Mercator doubles each length
        ("EPSG:4326", 1e-4, (10, 60), 0.558 * 1.114),
        ("EPSG:2263", 10, (1_000_000, 200_000), 0.3048**2),  # in feet
    ],
)
def test_false_alarms_are_given_for_a_square_kilometre_of_true_ground(tmp_path, crs, pixel, corner, square_km):
    put(tmp_path / "labels" / "a.txt", "0 0.1 0.1 0.1 0.1\n")
    put(tmp_path / "data.yaml", "val: images\nnames: [ship]\n")
    (tmp_path / "images").mkdir()
    place = {"crs": crs, "transform": rasterio.Affine(pixel, 0, corner[0], 0, -pixel, corner[1])}
    with rasterio.open(tmp_path / "images" / "a.tif", "w", "GTiff", 100, 100, 3, dtype="uint8", **place) as file:
        file.write(np.full((3, 100, 100), 90, np.uint8))
    target = advyolo.Function(lambda _: ([[50, 50, 60, 60], [70, 70, 80, 80]], [0.9, 0.9], [0, 0]), ["ship"], "f")
    assert advyolo.evaluate(tmp_path, target)["f"].false_alarms_per_km2 == pytest.approx(2 / square_km, rel=0.003)
