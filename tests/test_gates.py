"""Ways in which a detector that should fail a gate could once pass it, each through a whole audit."""

import json
import shutil
from dataclasses import replace

import analytic
import pytest
import torch
from analytic import HALF, squares
from helpers import pixels, put

import advyolo
from advyolo.results.audit_result import AuditResult

pytestmark = pytest.mark.usefixtures("no_search")
FROM_A_SOURCE = {"eps": 2, "conditions": False, "source": HALF["source"]}
ONLY_NOISE = {"attack": "noise", "conditions": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="module")
def sound(data, tmp_path_factory):
    """The folder of a sound audit that passed its gate."""
    folder = tmp_path_factory.mktemp("sound")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("advyolo.auditing.attacking._search_halving_eps", lambda *_: None)
        result = advyolo.audit(data, squares(), folder, eps=1, max_asr=0.3, **ONLY_NOISE)
    assert (result.gate, result.verdicts["squares"].fate) == ("passed", "robust")
    return folder


def refused(result, reason):
    assert result.gate == "missed"
    assert reason in " ".join(result.missed)
    assert result.verdicts["squares"].fate != "robust"


def test_a_source_that_is_the_target_does_not_measure_the_attacker_who_has_the_weights(data, tmp_path):
    target = squares()
    result = advyolo.audit(data, target, tmp_path, source=target, white_box=False, eps=1, conditions=False, max_asr=0.9)
    refused(result, "only the white-box attack measures it")


def test_nor_does_a_target_that_attacks_itself_for_want_of_labels(data, tmp_path):
    result = advyolo.audit(data / "images", squares(), tmp_path, white_box=False, eps=1, conditions=False, max_asr=0.9)
    refused(result, "only the white-box attack measures it")


@pytest.mark.parametrize("weakened", [{"steps": 19}, {"attack": "i-fgsm", "steps": 20}])
def test_an_attack_that_is_cut_short_or_another_passes_nothing(data, tmp_path, weakened):
    result = advyolo.audit(
        data, squares(), tmp_path, knows="data", white_box=False, max_asr=0.9, **FROM_A_SOURCE, **weakened
    )
    refused(result, "was cut short")
    assert "steps" not in result.verdicts["squares"].next


def test_one_object_among_empty_images_is_not_robust(tmp_path):
    data = analytic.dataset(tmp_path / "data")
    for index in range(1, 30):
        analytic.write_png(data / "images" / f"{index}.png", analytic.scene(index, contrast=0)[0])
        put(data / "labels" / f"{index}.txt", "")
    refused(advyolo.audit(data, squares(), tmp_path / "run", eps=1, max_asr=0.5, **ONLY_NOISE), "enough-images")


def test_a_budget_of_zero_passes_nothing(data, tmp_path):
    refused(advyolo.audit(data, squares(), tmp_path, eps=0, max_asr=0.1, **ONLY_NOISE), "ε = 0")


@pytest.mark.slow
def test_scores_that_sink_in_their_order_are_not_robust_and_pass_nothing(data, tmp_path):
    result = advyolo.audit(data, squares(threshold=16), tmp_path, eps=2, max_asr=0.1, min_map=0.9, **ONLY_NOISE)
    assert result.worst_case["squares"].curve[0].asr < 0.01
    assert (result.verdicts["squares"].fate, "finds 0 of 120" in result.verdict[0]) == ("not robust", True)
    refused(result, "the share of found objects that is lost is 1.000")
    refused(result, "the clean mAP less the share of objects lost is 0.000")


def test_a_step_rule_that_gives_nan_moves_no_pixel_past_eps(tmp_path):
    wild = replace(advyolo.preset("i-fgsm", steps=2), name="wild", step=lambda gradient, batch: gradient * torch.nan)
    data = analytic.dataset(tmp_path / "data", 2)
    options = FROM_A_SOURCE | {"attack": wild, "white_box": False, "keep_images": True}
    cell = advyolo.audit(data, squares(), tmp_path / "run", **options).attacks[0]
    moved = pixels(tmp_path / "run" / cell.folder / "images" / "0.png") - analytic.scene(0)[0]
    assert max(abs(moved).max(), cell.largest_change) <= 2


def test_the_audit_checks_eps_on_the_images_that_it_scores(tmp_path, monkeypatch):
    def too_far(*arguments, **keywords):
        return [replace(each, pixels=each.pixels + 9) for each in perturb(*arguments, **keywords)]

    from advyolo.attacks.loop import perturb

    monkeypatch.setattr("advyolo.engine.compute.task.perturb", too_far)
    data = analytic.dataset(tmp_path / "data", 2)
    result = advyolo.audit(data, squares(), tmp_path / "run", eps=2, white_box=False, max_asr=1, **ONLY_NOISE)
    refused(result, "the check within-budget failed")


def test_recall_and_false_alarms_are_gated_under_weather_alone(data, tmp_path, cli):
    def audit(**thresholds):
        return advyolo.audit(data, squares(), tmp_path, attacks=False, condition="haze:3", **thresholds)

    passed = audit(max_false_alarms=0, min_recall={"SHIP": 0})
    assert (passed.gate, passed.verdicts["squares"].fate, passed.threats) == ("passed", "not tested", [])
    (reason,) = audit(min_recall=0.9).missed
    assert "recall is 0.000 under haze (transmission 0.4)" in reason
    with pytest.raises(advyolo.InputError, match="unknown class 'boat'"):
        audit(min_recall="boat=0.5")
    with pytest.raises(advyolo.InputError, match="--max-asr does not go with --no-attacks"):
        audit(max_asr=0.5)


def test_a_sound_audit_passes_against_itself(sound, cli):
    assert cli("report", sound, sound, "--max-drop", 0.02).status == 0


@pytest.mark.parametrize(
    ("target", "options", "reasons"),
    [
        (squares, {"white_box": False}, ["lacks white-box at ε = 1", "was not measured"]),
        (analytic.function, {}, ["lacks white-box at ε = 1", "was not measured"]),
        (squares, {"white_box": False, "knows": "data"}, ["a lesser one"]),
        (squares, {"white_box": False, "region": "background"}, ["may change only the background"]),
        (squares, {"white_box": False, "confidence": 0.01}, ["different confidences"]),
    ],
)
def test_a_comparison_passes_no_audit_that_measured_less(data, sound, tmp_path, cli, target, options, reasons):
    advyolo.audit(data, target("squares"), tmp_path, eps=1, **ONLY_NOISE, **options)
    compared = cli("report", sound, tmp_path, "--max-drop", 0.02)
    assert compared.status == 1
    assert all(reason in compared.out for reason in reasons)


@pytest.mark.slow
def test_a_comparison_counts_lost_objects(data, sound, tmp_path):
    advyolo.audit(data, squares(threshold=16, gain=4), tmp_path, eps=1, **ONLY_NOISE)
    assert "recall (white-box, ε = 1) fell by 1.000" in advyolo.report(sound, tmp_path, max_drop=0.1).missed[0]


def test_a_comparison_gates_no_audits_without_labels(tmp_path, cli):
    images = analytic.dataset(tmp_path / "data", 2) / "images"
    for name in "ab":
        advyolo.audit(images, squares(), tmp_path / name, eps=1, white_box=False, **ONLY_NOISE)
    compared = cli("report", tmp_path / "a", tmp_path / "b", "--max-drop", 0.02)
    assert (compared.status, "needs labels" in compared.err) == (2, True)
    assert {change.unpaired for change in advyolo.report(tmp_path / "a", tmp_path / "b").changes} == {"labels"}


def says_passed(folder):
    """For each file with a verdict that is there, whether it says that the gate passed."""
    files = [folder / name for name in ("results.json", "summary.md", "report.html")]
    return {"Gate passed" in path.read_text() for path in files if path.exists()}


def interrupt(image):
    raise KeyboardInterrupt


@pytest.mark.parametrize("failure", ["interrupted", "bad model"])
def test_a_later_run_that_fails_takes_the_pass_away_but_not_the_figures(data, sound, tmp_path, cli, failure):
    folder = shutil.copytree(sound, tmp_path / "run")
    assert says_passed(folder) == {True}
    target = squares() if failure == "interrupted" else put(tmp_path / "m.pt", "hello")
    with pytest.raises((KeyboardInterrupt, advyolo.InputError)):
        advyolo.audit(data, target, folder, eps=1, attack="noise", condition=interrupt, max_asr=0.3)
    before, after = (AuditResult.parse(json.loads((each / "results.json").read_text())) for each in (sound, folder))
    assert (after.gate, after.superseded, after.threats) == ("missed", True, before.threats)
    assert says_passed(folder) == {False}
    assert "a later run began" in (folder / "summary.md").read_text()
    assert cli("report", sound, folder, "--max-drop", 0.02).status == 2


@pytest.mark.parametrize("writes", [0, 2, 5, 8])
def test_a_full_disk_leaves_no_files_that_disagree(data, sound, tmp_path, monkeypatch, writes):
    def write(path, content):
        if not next(room):
            raise OSError(28, "No space left on device", str(path))
        path.write_bytes(content.encode())

    room = iter([True] * writes + [False] * 9)
    monkeypatch.setattr("advyolo.auditing.run_folder.write", write)
    folder = shutil.copytree(sound, tmp_path / "run")
    with pytest.raises(OSError, match="No space"):
        advyolo.audit(data, squares(), folder, eps=1, white_box=False, max_asr=0.3, **ONLY_NOISE)
    assert True not in says_passed(folder)
    assert list(folder.glob(".*partial")) == []


def test_a_folder_that_is_refused_keeps_its_pass(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "run")
    with pytest.raises(advyolo.InputError, match="differs in data"):
        advyolo.audit(analytic.dataset(tmp_path / "other", 2), squares(), folder, **ONLY_NOISE)
    assert says_passed(folder) == {True}
    assert (folder / "results.json").read_bytes() == (sound / "results.json").read_bytes()
