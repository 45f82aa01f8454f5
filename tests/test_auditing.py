"""The audit's logic, on a detector whose robustness is known in closed form."""

import json
import math
import shlex
import shutil
from dataclasses import replace

import analytic
import numpy as np
import pytest
from analytic import HALF, function, squares
from helpers import fingerprint, pixels

import advyolo
from advyolo.auditing import run_folder
from advyolo.cli.arguments import parser
from advyolo.core import progress
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import Task
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.judge.checks import ATTACK_TESTS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """White-box attacks break its detector between ε = 4 and 5, and those from `HALF` between 8 and 9."""
    return analytic.dataset(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("few"), 3)


pytestmark = pytest.mark.usefixtures("no_search")


def states(result):
    return {check.name: check.passed for check in result.checks}


@pytest.mark.slow
def test_the_verdict_and_the_gate_face_the_strongest_attacker_unless_told_otherwise(data, tmp_path):
    """Within ε = 2, its own gradients lower an object's contrast from 17 to 13, and the source's only to about 15."""
    options = {"eps": 2, "max_asr": 0.3, "conditions": False, "source": HALF["source"]}
    strongest = advyolo.audit(data, squares(threshold=13.35, gain=4), tmp_path, **options)
    hidden = {threat.knows: threat.hidden for threat in strongest.threats if threat.eps == 2}
    assert (hidden["data"] < 0.1, hidden["weights"]) == (True, 1)
    assert (strongest.verdicts["squares"].fate, strongest.gate) == ("not robust", "missed")
    assert "finds 0 of 120 objects" in strongest.verdict[0]
    assert json.loads((tmp_path / "results.json").read_text()) == strongest
    assert [states(strongest)[name] for name in ATTACK_TESTS] == [None, None]

    lowered = advyolo.audit(data, squares(threshold=13.35, gain=4), tmp_path, knows="data", **options)
    assert (lowered.verdicts["squares"].fate, lowered.gate, lowered.missed) == ("robust", "passed", [])
    assert [states(lowered)[name] for name in ATTACK_TESTS] == [True, True]
    assert "An attacker who has its weights takes" in lowered.verdict[0]
    assert "Gate passed" in (tmp_path / "summary.md").read_text()


def test_a_rung_includes_what_those_below_it_and_smaller_budgets_achieve(few, tmp_path):
    class Masked(analytic.Squares):
        def forward(self, images):
            return super().forward(images.detach() - (images - images.detach()))

    result = advyolo.audit(few, squares(module=Masked()), tmp_path, eps=(10, 12), **HALF)
    assert [row.asr["squares"] for row in result.white_box] == [0, 0]
    assert [point.asr > 0.8 for point in result.worst_case["squares"].curve] == [True, True]
    assert states(result)["white-box-is-stronger"] is False


def test_an_image_that_is_lost_is_not_attacked_again(few, tmp_path, monkeypatch):
    attacked, attack = [], Task._attacked
    monkeypatch.setattr(Task, "_attacked", lambda task, *a: (attacked.append(task.variant.attack), attack(task, *a))[1])
    result = advyolo.audit(
        few, squares(threshold=16.5, gain=4), tmp_path, attack="noise", conditions=False, eps=8, keep_images=True
    )
    assert {each.eps for each in attacked if not each.is_control} == {1, 2}
    (row,) = result.white_box
    assert row.asr["squares"] == 1
    assert advyolo.evaluate(tmp_path / row.folder, squares(threshold=16.5, gain=4))["squares"].map == 0
    assert np.abs(pixels(tmp_path / row.folder / "images" / "0.png") - analytic.scene(0)[0]).max() == 2


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        (function, HALF, "it has no gradients"),
        (squares, HALF | {"white_box": False}, "--no-white-box"),
        (squares, HALF | {"knows": "base"}, "add --base"),
        (squares, {"attack": "noise", "conditions": False, "white_box": False, "knows": "data"}, "only noise"),
    ],
)
def test_a_rung_that_was_not_measured_is_never_safe(data, tmp_path, target, options, reason):
    result = advyolo.audit(data, target("m"), tmp_path, eps=1, max_asr=1, **options)
    assert False not in states(result).values()
    assert (result.verdicts["m"].fate, result.gate) == ("not shown to be robust", "missed")
    assert ("was not measured" in result.missed[0], reason in result.verdict[0]) == (True, True)


def test_checks_pass_fail_or_are_not_run_and_a_failed_one_misses_the_gate(few, tmp_path):
    dead = replace(advyolo.preset("i-fgsm", steps=1), name="dead", objective=lambda p: math.nan * p.view.images.sum())
    result = advyolo.audit(
        few, squares(), tmp_path, source=HALF["source"], attack=dead, conditions=False, eps=200, min_map=0, knows="data"
    )
    assert states(result) == {
        "gradients": False,
        "gradients-predict-output": True,
        "large-eps-takes-all": True,
        "within-budget": True,
        "stronger-than-noise": False,
        "white-box-is-stronger": True,
        "sources-are-not-targets": True,
        "sources-are-good": True,
        "targets-are-good": True,
        "images-are-unseen": None,
        "enough-images": False,
    }
    for name, passed in states(result).items():
        assert (f"the check {name} failed" in " ".join(result.missed)) is (passed is False)
    alone = states(advyolo.audit(few, squares(), tmp_path, attack="noise", conditions=False, white_box=False))
    assert [name for name, passed in alone.items() if passed] == ["within-budget", "targets-are-good"]


def test_a_detector_that_finds_nothing_has_no_asr_and_passes_no_gate(few, tmp_path):
    result = advyolo.audit(few, squares(threshold=40), tmp_path, attack="noise", conditions=False, eps=1, min_map=0)
    assert result.attacks[0].asr == {"squares": None}
    assert "squares: the check targets-are-good failed" in result.missed
    assert "ASR is undefined" in repr(result)
    assert result.verdicts["squares"].next.startswith("advyolo data ")


@pytest.mark.parametrize("split", ["train", "all"])
def test_training_images_fail_a_check(tmp_path, split):
    for name in ("train", "val"):
        analytic.dataset(tmp_path / "data" / name, 1)
    analytic.write_description(tmp_path / "data", analytic.NAMES, "train/images", "val/images")
    result = advyolo.audit(
        tmp_path / "data", squares(), tmp_path / "run", attack="noise", conditions=False, white_box=False, split=split
    )
    assert states(result)["images-are-unseen"] is False


def test_the_exit_status_follows_the_gate(world, tmp_path, cli):
    def audit(*limits):
        options = (
            "--attack",
            "noise",
            "--eps",
            "2/255",
            "--limit",
            1,
            "--imgsz",
            96,
            "--no-tile",
            "--no-white-box",
            "--no-conditions",
        )
        return cli("audit", "--data", world.data, "--target", world.v8, *options, "--out", tmp_path, *limits)

    assert [audit(*limits).status for limits in ((), ("--min-map", 0), ("--max-asr", 50))] == [0, 1, 2]
    assert "the check enough-images failed" in audit("--max-asr", 1).out


@pytest.mark.slow
def test_each_stage_leaves_a_whole_report_and_an_interrupted_one_passes_no_gate(tmp_path, monkeypatch, caplog):
    def publish(folder, result, *more):
        published(folder, result, *more)
        seen.append((result.threats[-1].images, len(result.pending), result.gate, {t.knows for t in result.threats}))
        assert states(result)["enough-images"] is (result.threats[-1].images == 30)
        assert advyolo.report(folder).files

    published, seen = run_folder.publish, []
    monkeypatch.setattr(run_folder, "publish", publish)
    monkeypatch.setattr("advyolo.auditing.running._SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("advyolo.auditing.schedule._FIRST_LOOK_GFLOPS", 1e-9)
    caplog.set_level("INFO", "advyolo")
    advyolo.audit(analytic.dataset(tmp_path / "data"), squares(), tmp_path / "run", eps=1, max_asr=0.1, **HALF)
    assert seen == [
        (4, 4, "missed", {"weights"}),
        (4, 3, "missed", {"weights"}),
        (4, 2, "missed", {"weights"}),
        (30, 1, "missed", {"weights"}),
        (30, 0, "passed", {"weights", "data"}),
    ]
    assert "the plan takes about" in caplog.text
    assert "%, about" in caplog.text


def known_blue(image):
    return np.dstack([image[..., :2], np.full(image.shape[:2], 102, np.uint8)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defence", "word"), [(known_blue, "helps"), ("bit-depth:4", "is not shown to help"), ("median", "does not help")]
)
def test_a_defence_helps_or_does_not(tmp_path, defence, word):
    """The ground is flat, at 102. Knowing its blue halves what an attack can do.

    Sixteen grey levels undo any change of up to 8, but then no gradient can be tested.
    """
    for index in range(4):
        image, boxes = analytic.scene(index)
        analytic.write_png(tmp_path / "in" / "images" / f"{index}.png", image - image[..., 2:] + 102)
        analytic.write_labels(tmp_path / "in" / "labels" / f"{index}.txt", boxes, (64, 64), analytic.NAMES)
    analytic.write_description(tmp_path / "in", analytic.NAMES)
    result = advyolo.audit(
        tmp_path / "in", squares(), tmp_path / "run", attack="noise", conditions=False, eps=6, defence=defence
    )
    plain, defended = result.verdicts.values()
    assert (plain.defence, defended.defence) == (None, word), result.findings
    assert f"The defence {word} at ε = 6" in result.verdict[1]


def test_a_defence_without_gradients_is_attacked_through_the_sources(few, tmp_path):
    result = advyolo.audit(few, function(), tmp_path, eps=12, defence="median", **HALF)
    (row,) = result.adaptive
    assert (row.sources, row.asr["function+median3"] > 0.5) == (["half+median3"], True)
    assert result.attacks[0].atr == result.attacks[0].asr["function"]


@pytest.mark.slow
def test_the_next_command_parses_and_follows_the_results(world, tmp_path):
    def advice(**options):
        options = {
            "attack": "noise",
            "conditions": False,
            "limit": 1,
            "imgsz": 128,
            "class_map": {"ship": "a $boat"},
        } | options
        result = advyolo.audit(world.data, world.v8, tmp_path / "a b", **options)
        return parser().parse_args(shlex.split(result.verdicts["yolov8n"].next)[1:])

    broken = advice(eps=8)
    assert (broken.command, broken.model, broken.class_map) == ("harden", str(world.v8), ["ship=a $boat"])
    unsure = advice(eps=1, white_box=False)
    assert (unsure.command, hasattr(unsure, "limit"), unsure.out) == ("audit", False, str(tmp_path / "a b-all"))


@pytest.mark.slow
def test_two_audits_differ_really_only_in_their_detectors(world, tmp_path):
    def audit(name, source):
        options = {"attack": "i-fgsm", "steps": 1, "eps": 16, "limit": 3, "conditions": False, "white_box": False}
        advyolo.audit(world.data, world.v8, tmp_path / name, source=source, knows="data", **options)
        return tmp_path / name

    compared = advyolo.report(audit("a", world.source), audit("b", world.other), out=tmp_path / "both.html")
    rows = {row.attack: row for row in compared.changes}
    assert [rows[name].real for name in ("clean", "noise", "i-fgsm", "worst case")] == [False, False, None, None]
    assert rows["i-fgsm"].difference == pytest.approx(rows["i-fgsm"].second - rows["i-fgsm"].first, abs=1e-6)
    assert compared.differences["sources"] == ["advyolo-cf-n", world.other.stem]
    assert "smooth-noise" in (tmp_path / "both.html").read_text()


def test_audits_of_other_images_are_shown_side_by_side_but_not_gated(data, few, tmp_path):
    for name, each in (("a", data), ("b", few)):
        advyolo.audit(each, squares(), tmp_path / name, attack="noise", conditions=False, eps=1, white_box=False)
    compared = advyolo.report(tmp_path / "a", tmp_path / "b")
    assert ({row.real for row in compared.changes}, compared.differences["dataset images"]) == ({None}, [30, 3])
    with pytest.raises(advyolo.InputError, match="same images"):
        advyolo.report(tmp_path / "a", tmp_path / "b", max_drop=0.1)


def test_harden_refuses_its_audit_folder_before_it_trains(world, few, tmp_path):
    advyolo.audit(few, squares(), tmp_path / "m-audit", attack="noise", conditions=False, white_box=False)
    before = fingerprint(tmp_path)
    with pytest.raises(advyolo.InputError, match="differs in data"):
        advyolo.harden(world.data, world.v8, tmp_path / "m.pt", source=world.other, limit=2)
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize("part", ["", "images"])
def test_with_nothing_to_train_a_source_on_there_is_still_a_white_box_verdict(tmp_path, part):
    result = advyolo.audit(
        analytic.dataset(tmp_path / "in", 1) / part, squares(), tmp_path / "run", eps=8, conditions=False
    )
    assert (result.verdicts["squares"].fate, list(result.untested["squares"])) == ("not robust", ["data", "base"])
    assert "give a --source" in result.verdict[0]


@pytest.mark.parametrize(("other", "cause"), [({"seed": 1}, "from being judged"), ({"eps": 7}, "lacks noise at ε = 2")])
def test_a_changed_detector_passes_no_drop_that_could_not_be_judged(few, tmp_path, other, cause):
    options = {"attack": "noise", "eps": 2, "conditions": False}
    advyolo.audit(few, squares(), tmp_path / "a", **options)
    advyolo.audit(few, squares(threshold=16, gain=4), tmp_path / "b", **options | other)
    assert cause in advyolo.report(tmp_path / "a", tmp_path / "b", max_drop=0.1).missed[0]


@pytest.mark.slow
def test_a_comparison_passes_no_missing_target_and_no_masked_gradients(few, tmp_path):
    class Rounded(analytic.Squares):
        def forward(self, images):
            return super().forward((255 * images).round() / 255)

    options = {"attack": "noise", "eps": 6, "conditions": False}
    advyolo.audit(few, [squares(), squares("other")], tmp_path / "a", **options)
    advyolo.audit(few, squares(module=Rounded()), tmp_path / "b", **options)
    missing, *others = advyolo.report(tmp_path / "a", tmp_path / "b", max_drop=0.1).missed
    assert ("other: is not in" in missing, "check gradients failed" in " ".join(others)) == (True, True)


@pytest.mark.slow
def test_a_lower_rung_attacks_through_the_defence_even_beside_a_white_box_attack(few, tmp_path):
    result = advyolo.audit(few, squares(), tmp_path, eps=33, defence="median", knows="base", **HALF)
    assert [row.knows for row in result.adaptive] == [{"squares+median3": "data"}]


@pytest.mark.slow
def test_a_defence_that_blinds_the_detector_makes_it_no_safer(few, tmp_path):
    result = advyolo.audit(
        few, squares(gain=2), tmp_path, attack="noise", eps=1, conditions=False, defence=lambda x: x // 4
    )
    assert [verdict.fate for verdict in result.verdicts.values()] == ["not shown to be robust", "not robust"]


def test_deleted_images_that_were_carried_come_back_the_same(few, tmp_path):
    setup = Setup.open(few, {}, [squares(threshold=16.5, gain=4)])
    cells = [Cell(advyolo.preset("auto-white-box", eps, 10), tuple(setup.targets)) for eps in (2, 8)]
    with Experiment.open(setup, tmp_path, {}) as experiment:
        experiment.run(cells[:1], setup.targets)
        experiment.carry(*cells, *setup.targets)
        before = experiment.pixels(cells[1], setup.dataset.samples[0])
        shutil.rmtree(tmp_path / "adversarial")
        np.testing.assert_array_equal(experiment.pixels(cells[1], setup.dataset.samples[0]), before)
    assert np.abs(before.astype(int) - analytic.scene(0)[0]).max() < 8
