import csv
import json
import shutil
from dataclasses import replace
from importlib import import_module

import pytest
from helpers import fingerprint, put

import advyolo
from advyolo.core.errors import InputError
from advyolo.engine.compute.task import Task
from advyolo.networks import checkpoints
from advyolo.paper.study.overrides import with_overrides
from advyolo.paper.study.spec import read_spec
from advyolo.settings.study import StudySettings

SPEC = """\
datasets: {scenes: data}
limit: 2
imgsz: 192
train: {epochs: 0.02}
models: {a: a.pt, b: b.pt}
targets: [a, b]
studies:
  methods:
    show: [table, heatmap, gallery, surfaces]
    grids:
      - {attacks: mi-fgsm, sources: [a, b, yolov5n-anchor], eps: 8, steps: 2}
      - {attacks: noise, eps: 8, seeds: [0, 1]}
  momentum:
    show: [mu]
    grids: {attacks: mi-fgsm, sources: a, eps: 8, steps: 2, mu: [0.5, 1]}
"""


@pytest.fixture
def spec(world, tmp_path):
    (tmp_path / "data").symlink_to(world.data)
    shutil.copy(world.v8, tmp_path / "a.pt")
    shutil.copy(world.other, tmp_path / "b.pt")
    return put(tmp_path / "spec.yaml", SPEC)


@pytest.mark.slow
def test_a_study_computes_only_what_changed(spec, world, tmp_path, monkeypatch, cli):
    out, attacked, scored = tmp_path / "out", set(), set()
    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    # Drawing takes most of the time, so the report is written only once, at the end.
    monkeypatch.setattr(import_module("advyolo.commands.study"), "write_study_report", lambda *_: [])
    attack, detect = Task._attacked, Task._detected
    monkeypatch.setattr(Task, "_attacked", lambda task, *a: (attacked.add(task.variant.label), attack(task, *a))[1])
    monkeypatch.setattr(
        Task, "_detected", lambda task, *a: (scored.add((a[0].name, task.store.folder)), detect(task, *a))[1]
    )
    plan = advyolo.study(spec, out, dry_run=True)["plan"]
    assert (len(plan), plan[0]["work"], out.exists()) == (7, "train yolov5n-anchor", False)
    assert all(row["seconds"] > 0 and not row["done"] for row in plan)

    assert advyolo.study(spec, out)["computed"] == 6
    before = fingerprint(out, "*.png"), (out / "results.json").read_text()

    attacked.clear(), scored.clear()
    assert "0 had work" in cli("study", spec, "--out", out).out
    assert (attacked, scored, (fingerprint(out, "*.png"), (out / "results.json").read_text())) == (set(), set(), before)
    assert cli("study", spec, "--out", out, "--dry-run", "--json").json["seconds"] == 0

    shutil.copy(world.source, tmp_path / "b.pt")
    advyolo.study(spec, out)
    assert attacked == {"mi-fgsm ε=8 b"}
    assert [sum(name == model for name, _ in scored) for model in "ab"] == [1, 7]

    assert cli("report", out).status == 0
    assert {path.suffix for path in (out / "figures").iterdir()} == {".pdf", ".svg"}
    assert r"\%{*}" in (out / "tables" / "scenes-methods-table.tex").read_text()
    assert "Study: spec" in (out / "report.html").read_text()
    assert json.loads((out / "results.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("targets:", "tragets:", "'tragets'; did you mean 'targets'"),
        ("steps: 2, mu", "step: 2, mu", "study momentum: 'step'; did you mean 'steps'"),
        ("epochs", "epoch", "did you mean 'epochs'"),
        ("noise", "nosie", "did you mean 'noise'"),
        ("yolov5n-anchor", "yolov5n-ancor", "did you mean 'yolov5n-anchor'"),
        ("heatmap", "heat-map", "did you mean 'heatmap'"),
        ("limit: 2", "limit: four", "limit: 'four' is not a number"),
        ("limit: 2", "limit: [[4]]", "limit should be"),
        ("epochs: 0.02", "epochs: '0,02'", "decimals with a point"),
        ("scenes: data", "scenes: ", "a path is empty"),
        ("sources: a, ", "", "needs sources"),
    ],
)
def test_a_mistake_in_a_spec_is_named(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=rf"spec\.yaml: .*{message}"):
        read_spec(put(tmp_path / "spec.yaml", SPEC.replace(right, wrong)))


def test_a_spec_as_windows_saves_it(tmp_path):
    clean = read_spec(put(tmp_path / "spec.yaml", SPEC))
    saved = "\ufeff# My study\n\n" + SPEC.replace("targets", "Targets").replace("mi-fgsm", "MI-FGSM").replace(
        ": ", ":\xa0"
    )
    assert read_spec(put(tmp_path / "spec.yaml", saved.replace("\n", "\r\n"))) == clean


def test_the_shipped_specs_hold_every_baseline_and_the_papers_targets():
    full, small = read_spec("paper"), read_spec("paper-small")
    assert len(full.targets) == 7
    assert (
        {cell.attack.name for cell in full.cells}
        == {cell.attack.name for cell in small.cells}
        >= {"cascade", "adm-i-fgsm"}
    )


@pytest.mark.slow
def test_studies_never_share_a_file_and_leave_none_behind(spec, tmp_path):
    def tables(*titles):
        grids = "".join(f"  {t}: {{grids: {{attacks: noise, eps: {eps}}}}}\n" for eps, t in enumerate(titles, 1))
        advyolo.study(put(spec, SPEC[: SPEC.index("  methods")] + grids), tmp_path / "out")
        return {path.read_text() for path in (tmp_path / "out" / "tables").glob("*.csv")}

    assert len(tables("eps < 8", "eps > 8", "EPS = 8", "models")) == 4 + 2
    put(tmp_path / "out" / "tables" / "mine.csv", "mine")
    assert len(tables("other")) == 1 + 2 + 1


def test_a_class_map_lies_beside_its_spec(tmp_path):
    put(tmp_path / "map.yaml", "plane: airplane")
    text = SPEC.replace("scenes: data", "scenes: {data: data, class_map: map.yaml}")
    assert (
        read_spec(put(tmp_path / "spec.yaml", text)).datasets["scenes"].reader.class_map.rename("plane") == "airplane"
    )


def test_the_small_specs_have_both_budgets_and_share_studies_3_to_5():
    nwpu, ssdd = read_spec("paper-small"), read_spec("paper-small-ssdd")
    assert min(nwpu.limit, ssdd.limit) >= 48
    assert all({cell.attack.eps for cell in study.cells} >= {4, 20} for study in nwpu.studies.values())
    assert ssdd.studies == {title: study for title, study in nwpu.studies.items() if title[0] in "345"}
    assert (ssdd.targets, ssdd.recipe) == (nwpu.targets, nwpu.recipe)


def overridden(spec, **options):
    return with_overrides(read_spec(spec), StudySettings(spec, "out", **options))


def test_a_file_serves_only_the_dataset_that_it_is_given_for(tmp_path):
    file = put(tmp_path / "lr=0.1.pt", "")
    spec = overridden("paper", model=f"hrsc2016/V8s={file}", epochs=32)
    assert [data.model_files for data in spec.datasets.values()] == [{}, {"yolov8s": file}]
    assert spec.recipe.budget.epochs == 32


@pytest.mark.parametrize(
    ("spec", "given", "message"),
    [
        ("paper-small", "best.pt", "expected NAME=PATH"),
        ("paper-small", "yolov8m=best.pt", "'yolov8m'; did you mean 'yolov8n'"),
        ("paper-small", "advyolo-cf=best.pt", "did you mean 'advyolo-cf-n'"),
        ("paper-small", "yolov8n=absent.pt", "absent.pt: no such file"),
        ("paper", "yolov8s=best.pt", "expected DATASET/NAME=PATH"),
    ],
)
def test_a_mistake_in_a_model_option_is_named(spec, given, message):
    with pytest.raises(InputError, match=message):
        overridden(spec, model=given)


@pytest.mark.slow
def test_given_models_are_not_trained_and_each_table_has_its_intervals(world, tmp_path, cli):
    """The targets' input sizes differ. Both are given the larger one's pixels, so that one attack serves them."""
    checkpoints.save(replace(checkpoints.load(world.other), imgsz=128), tmp_path / "small.pt")
    text = """
    datasets: {scenes: absent}
    targets: [yolo11n, yolov8n]
    studies: {s: {grids: {attacks: i-fgsm, sources: yolov8n, eps: 4, steps: 1}}}
    """
    out = tmp_path / "out"
    command = "study", put(tmp_path / "spec.yaml", text), "--out", out, "--data", world.data, "--limit", 6, "--json"
    command += "--model", f"v8n={world.v8}", "--model", f"yolo11n={tmp_path / 'small.pt'}"
    found = cli(*command).json["datasets"]["scenes"]
    assert (found["dataset"]["imgsz"], [model["imgsz"] for model in found["models"].values()]) == (192, [128, 192])
    assert [row["work"] for row in cli(*command, "--dry-run").json["plan"] if "train" in row["work"]] == []

    def first_row(path):
        return next(csv.DictReader(path.read_text().splitlines()))

    (cell,) = found["cells"]
    for table, column, interval, style in [
        ("s-table", "ATR", cell["atr_interval"], ".1%"),
        ("s-table", "yolov8n", cell["asr_interval"]["yolov8n"], ".1%"),
        ("models-clean", "mAP", found["clean"]["yolo11n"]["map_interval"], ".3f"),
        ("models-sizes", "mAP", found["clean"]["yolo11n"]["map_interval"], ".3f"),
    ]:
        row = first_row(out / "tables" / f"scenes-{table}.csv")
        assert [float(row[f"{column} low"]), float(row[f"{column} high"])] == interval
        words = f"({interval[0]:z{style}} to {interval[1]:z{style}})"
        assert words in (out / "report.html").read_text()
        assert words.replace("%", r"\%") in (out / "tables" / f"scenes-{table}.tex").read_text()
    *_, last = csv.DictReader((out / "results.csv").read_text().splitlines())
    assert [float(last["atr_low"]), float(last["atr_high"])] == cell["atr_interval"]
