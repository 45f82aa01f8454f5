"""The scorecard of several targets, the answer on another confidence, and what the gallery costs."""

import csv
import io
import json

import analytic
import numpy as np
import pytest
from analytic import squares

import advyolo
from advyolo.engine import gallery
from advyolo.judge.confidence import Answer, other_confidence
from advyolo.judge.measurement import Measurement
from advyolo.judge.scorecard import scorecard
from advyolo.results.measures import ScoreRecord
from advyolo.results.migration import parse_audit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Haze at level 2 hides everything from `a` and its twin, and nothing from `b`, whose threshold is lower."""
    folder = tmp_path_factory.mktemp("several")
    targets = [squares("a", gain=2), squares("b", gain=2, threshold=3), squares("twin", gain=2.1)]
    advyolo.audit(analytic.dataset(folder / "data"), targets, folder / "run", attacks=False, condition="haze:2")
    return folder / "run"


@pytest.fixture
def results(run):
    return json.loads((run / "results.json").read_text())


def aspects(results, **fields):
    return {(each.subject, each.measure): each for each in scorecard(parse_audit(results | fields)).aspects}


def test_one_is_best_only_where_it_really_leads_every_other(results):
    stored = {(each["subject"], each["measure"]): each for each in results["scorecard"]["aspects"]}
    weather = stored["weather", "recall"]
    assert {name: standing["value"] for name, standing in weather["standings"].items()} == {"b": 1, "a": 0, "twin": 0}
    gaps = [(gap["first"], gap["second"], gap["difference"], gap["real"]) for gap in weather["gaps"]]
    assert gaps == [("b", "a", 1, True), ("b", "twin", 1, True), ("a", "twin", 0, False)]
    assert (weather["best"], weather["images"]) == ("b", 30)
    assert stored["clean", "map"]["best"] is None
    assert "not clearly ahead" in stored["clean", "map"]["undecided"]


@pytest.mark.parametrize(
    ("seconds", "best"),
    [({"a": 1, "b": 2, "twin": 1.3}, "a"), ({"a": 1, "b": 2, "twin": 1.1}, None), ({"a": 1, "b": 2}, None)],
)
def test_the_quickest_must_lead_by_a_quarter_and_all_must_be_timed(results, seconds, best):
    assert aspects(results, seconds_per_image=seconds)["time", "seconds"].best == best


def test_a_lead_does_not_count_without_labels_or_after_a_failed_check(results):
    unlabelled = aspects(results, dataset=results["dataset"] | {"labelled": False})["weather", "recall"]
    assert (unlabelled.best, unlabelled.gaps) == (None, [])
    check = {"name": "images-are-unseen", "passed": False, "findings": []}
    assert aspects(results, checks=[check | {"by_target": {"b": False}}])["weather", "recall"].best is None
    assert aspects(results, checks=[check | {"by_target": {"b": True}}])["weather", "recall"].best == "b"


def test_the_summary_and_the_csv_file_hold_the_limits_and_the_recall(run):
    assert (
        "| haze | transmission 0.8 | transmission 0.7 | 60 of 120 (clean 120) | ship |"
        in (run / "summary.md").read_text()
    )
    rows = csv.DictReader(io.StringIO((run / "results.csv").read_text()))
    recall = {(row["attack"], row["target"]): float(row["recall"]) for row in rows}
    assert (recall["clean", "a"], recall["haze:2", "a"], recall["haze:2", "b"]) == (1, 0, 1)


def score(*rows):
    """From (recall, false alarms an image) at the confidences 0.05, 0.25 and 0.5, of which 0.25 is in use."""
    table = [
        {"confidence": confidence, "recall": recall, "false_alarms_per_image": alarms}
        for confidence, (recall, alarms) in zip((0.05, 0.25, 0.5), rows, strict=True)
    ]
    return ScoreRecord.parse(table[1] | {"by_confidence": table})


@pytest.mark.parametrize(
    ("rows", "clean_alarms", "expected"),
    [
        ([(0.8, 0.9), (0.3, 0.1), (0.1, 0)], 1.2, (Answer.YES, 0.05, 0.8)),
        ([(0.8, 0.9), (0.3, 0.1), (0.1, 0)], 5, (Answer.AT_A_PRICE, 0.05, 0.8)),
        ([(0.8, 9), (0.3, 0.1), (0.1, 0)], 1.2, (Answer.AT_A_PRICE, 0.05, 0.8)),
        ([(0.7, 9), (0.3, 0.1), (0.1, 0)], 1.2, (Answer.NO, 0.05, 0.7)),
        ([(0.9, 9), (0.75, 1), (0.1, 0)], 1.2, None),
    ],
)
def test_another_confidence_must_bring_recall_within_a_tenth_of_the_clean_one(rows, clean_alarms, expected):
    clean = score((0.9, clean_alarms), (0.8, 1), (0.6, 0))
    other = other_confidence(Measurement(id="", score=score(*rows), clean=clean, undefended=clean))
    assert (other and (other.answer, other.confidence, other.recall)) == expected
    assert other is None or other.clean_false_alarms_per_image == clean_alarms


def test_the_gallery_shows_the_part_of_an_image_where_objects_are_lost():
    corners = np.array([[10, 10], [50, 10], [90, 10], [1800, 900], [1850, 950]])
    clean = analytic.Boxes.of(np.hstack([corners, corners + 20]), [0] * 5)
    left, top, right, bottom = gallery._window_of_most_loss((2000, 1000), clean, [clean[:3]])
    assert left <= 1800 and top <= 900 and 1870 <= right <= 2000 and 970 <= bottom <= 1000


@pytest.mark.slow
def test_the_gallery_keeps_to_its_room_and_drops_what_hurts_least(run, tmp_path, monkeypatch):
    (entry,) = json.loads((run / "gallery.json").read_text())["entries"]["a"]
    room = round(1.3 * len(json.dumps(entry["items"][0])))
    monkeypatch.setattr(gallery, "_BYTES_A_TARGET", room)
    data = analytic.dataset(tmp_path / "data", 2)
    advyolo.audit(data, squares("a", gain=2), tmp_path / "run", attacks=False, condition=["jpeg:0.25", "haze:2"])
    entries = json.loads((tmp_path / "run" / "gallery.json").read_text())["entries"]["a"]
    assert [(entry["name"], len(entry["items"])) for entry in entries] == [("haze", 1)]
