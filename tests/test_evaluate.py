"""`evaluate` gives recall and false alarms, and says when a figure is too low to be believed."""

import json
import re

import analytic
import numpy as np
import pytest

import advyolo


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("squares"), 3)


def test_a_good_detector_gets_no_warning_and_swapped_classes_are_named_as_the_cause(data):
    good = analytic.squares("good")

    def confident(image):
        (found,) = good.predict([image])
        found = found[found.scores > 0.5]
        return found.xyxy, found.scores, found.labels

    result = advyolo.evaluate(data, [good, advyolo.Function(confident, analytic.NAMES[::-1], "swapped")])
    assert (result["good"].map, result["good"].warnings) == (1, [])
    (warning,) = result["swapped"].warnings
    for words in ("near zero", "class order is the likely cause", "--imgsz", "normalisation", "label format"):
        assert words in warning
    assert f"Warning for swapped: {warning}" in repr(result)
    assert "Warning for good" not in repr(result)


@pytest.mark.parametrize(
    ("boxes", "clue"), [([], "no confident detections"), ([[0.1, 0.1, 0.9, 0.9]], "do not fit the labels")]
)
def test_the_warning_says_what_the_detections_suggest(data, boxes, clue):
    def detect(image):
        return np.reshape(boxes, (-1, 4)) * 4, np.ones(len(boxes)), np.zeros(len(boxes), int)

    (accuracy,) = advyolo.evaluate(data, advyolo.Function(detect, analytic.NAMES)).values()
    assert clue in accuracy.warnings[0]


def test_the_warning_is_in_the_json_of_a_results_file_too(data, tmp_path, cli):
    (tmp_path / "empty.json").write_text(json.dumps([]))
    done = cli("evaluate", "--data", data, "--target", tmp_path / "empty.json", "--json")
    assert done.status == 0
    assert "near zero" in done.json["empty"]["warnings"][0]


def test_on_attacked_images_the_attack_is_the_first_suspect(data, tmp_path):
    advyolo.attack(data, analytic.squares(), tmp_path, attack="i-fgsm", eps=12, steps=6)
    assert "were attacked" in advyolo.evaluate(tmp_path, analytic.squares())["squares"].warnings[0]


def test_recall_and_false_alarms_are_those_counted_by_hand(tmp_path):
    _, truth = analytic.scene(0)

    def detect(image):  # of four objects, it is sure of three, and it also sees two that are not there
        return (
            np.vstack([truth.xyxy, [[0, 0, 2, 2], [3, 3, 5, 5]]]),
            [0.9, 0.9, 0.9, 0.3, 0.8, 0.8],
            [*truth.labels, 0, 1],
        )

    result = advyolo.evaluate(
        analytic.dataset(tmp_path, 1), advyolo.Function(detect, analytic.NAMES, "f"), confidence=0.5
    )
    assert (result["f"].recall, result["f"].false_alarms_per_image) == (0.75, 2)
    assert re.search(r"75\.0% +2\.00\s+Recall and false alarms are at confidence 0\.5", repr(result))


def test_detectors_of_two_sizes_both_get_their_detections_written(data, tmp_path):
    smaller = advyolo.from_module(analytic.Squares(), analytic.NAMES, "smaller", analytic.SIDE // 2, analytic.CELL)
    together = advyolo.evaluate(data, [analytic.squares(), smaller], detections=tmp_path / "found")
    assert together["smaller"] == advyolo.evaluate(data, smaller)["smaller"]
    assert {path.parent.name for path in tmp_path.glob("found/*/clean.json")} == {"squares", "smaller"}
