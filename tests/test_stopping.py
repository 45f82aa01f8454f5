"""How many images an audit's measurements take, and how it keeps to its time."""

import json

import analytic
import pytest
from analytic import HALF, squares
from measurements import attack

import advyolo
from advyolo.auditing import stopping
from advyolo.engine.compute.workers import Workers
from advyolo.training.job import Training
from advyolo.training.trainer import TrainingFailed

ONLY_NOISE = {"attack": "noise", "conditions": False}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("many"), 200)


@pytest.mark.parametrize(
    ("figures", "gate_is_open", "is_met"),
    [
        ({"asr": 0.8, "spread": 0.05}, False, True),  # the verdict is settled
        ({"asr": 0.35, "spread": 0.02}, False, True),
        ({"asr": 0.55, "spread": 0.05}, False, False),
        ({"asr": 0.55, "spread": 0.05, "images": 128}, False, True),  # it has had its share
        ({"asr": 0.8, "spread": 0.05, "with_objects": 29}, False, False),
        ({"asr": 0.8, "spread": 0.05, "images": 512}, True, False),
        ({"asr": 0.8, "spread": 0.05, "images": 1024}, True, True),
    ],
)
def test_a_measurement_stops_once_it_has_answered_its_question(figures, gate_is_open, is_met):
    measured = attack(**{"images": 64} | figures)
    assert stopping.VERDICT.is_met(measured.loss, measured.score, gate_is_open) is is_met


@pytest.mark.slow
def test_a_clear_loss_takes_few_images_and_every_image_takes_all(tmp_path, no_search):
    data, target = analytic.dataset(tmp_path / "data", 44), squares(threshold=16.5, gain=4)
    sampled = advyolo.audit(data, target, tmp_path / "a", eps=1, **ONLY_NOISE)
    whole = advyolo.audit(data, target, tmp_path / "b", eps=1, every_image=True, **ONLY_NOISE)
    assert [result.worst_case["squares"].curve[0].images for result in (sampled, whole)] == [32, 44]
    assert [result.verdicts["squares"].fate for result in (sampled, whole)] == ["not robust"] * 2
    assert (sampled.dataset.images, "in 32 images" in sampled.verdict[0]) == (44, True)
    compared = advyolo.report(tmp_path / "a", tmp_path / "b")
    assert {change.images for change in compared.changes if change.eps} == {32}


@pytest.mark.slow
def test_a_tight_gate_takes_images_until_its_interval_passes(many, tmp_path):
    def images(limit):
        result = advyolo.audit(many, squares(), tmp_path, attacks=False, condition="jpeg:0", max_condition_asr=limit)
        assert result.gate == "passed"
        return result.conditions[0].scores["squares"].images

    assert [images(limit) for limit in (0.5, 0.04, 0.001)] == [64, 128, 200]


def test_a_dry_run_makes_nothing_and_leaves_out_what_is_done(world, tmp_path, cli):
    options = "--data", world.data, "--target", world.v8, "--limit", 2, "--no-attacks", "--condition", "haze:1"
    first = cli("audit", *options, "--out", tmp_path / "run", "--dry-run", "--json").json
    assert (first["seconds"] > 0, (tmp_path / "run").exists()) == (True, False)
    cli("audit", *options, "--out", tmp_path / "run")
    before = (tmp_path / "run" / "results.json").read_bytes()
    again = cli("audit", *options, "--out", tmp_path / "run", "--dry-run", "--json").json
    assert (again["seconds"], {stage["done"] for stage in again["plan"]}) == (0, {True})
    assert (tmp_path / "run" / "results.json").read_bytes() == before


@pytest.mark.parametrize("runs_in_time", [0, 3, 9])
def test_an_audit_that_runs_out_of_time_has_a_whole_report_and_passes_nothing(
    tmp_path, monkeypatch, no_search, runs_in_time
):
    def run(workers, *arguments):
        if workers.deadline and workers.deadline > 1e8 and next(in_time, None) is None:
            workers.deadline = 1
        return really_run(workers, *arguments)

    really_run, in_time = Workers.run, iter(range(runs_in_time))
    monkeypatch.setattr(Workers, "run", run)
    data = analytic.dataset(tmp_path / "data")
    result = advyolo.audit(data, squares(), tmp_path / "run", eps=1, minutes=1e7, max_asr=1, **HALF)
    assert (result.pending, result.gate, result.verdicts["squares"].fate) == ([], "missed", "not shown to be robust")
    assert result.cut_short[-1] == "transfer attacks from half"
    assert result.obstacles["squares"]["data"] == "out-of-time"
    assert json.loads((tmp_path / "run" / "results.json").read_text()) == result
    assert "minutes" not in result.verdicts["squares"].next


def test_an_audit_finishes_without_a_source_that_cannot_be_trained(world, tmp_path, monkeypatch):
    def diverge(*_):
        raise TrainingFailed("its loss is not finite")

    monkeypatch.setattr(Training, "run", diverge)
    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    options = {"limit": 1, "eps": 1, "conditions": False, "white_box": False, "knows": "data", "max_asr": 1}
    result = advyolo.audit(world.data, world.v8, tmp_path / "run", **options)
    assert (result.pending, result.obstacles["yolov8n"]["data"], result.gate) == ([], "training-failed", "missed")
    assert "its source could not be trained (its loss is not finite)" in result.verdict[0]


@pytest.mark.parametrize(
    ("contrast", "bracket", "words"), [(17, [4, 5], "between ε = 4 and 5"), (3, [0, 1], "below ε = 1")]
)
@pytest.mark.parametrize("eps", [1, 16])
def test_the_halving_budget_does_not_depend_on_those_asked_for(tmp_path, contrast, bracket, words, eps):
    data, target = analytic.dataset(tmp_path / "data", 2, contrast), squares(threshold=contrast / 2)
    result = advyolo.audit(data, target, tmp_path / "run", attack="noise", conditions=False, eps=eps)
    assert (result.worst_case["squares"].halving_bracket, words in result.verdict[0]) == (bracket, True)
    assert [row.eps for row in result.white_box] == [eps]
