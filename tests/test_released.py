"""What releases 0.1.0 and 0.2.0 wrote, on generated scenes. The checkpoint's weights are cut off."""

import gzip
import json
import shutil
from pathlib import Path

import analytic
import pytest

import advyolo

RELEASED = Path(__file__).parent / "fixtures" / "0.1.0"


@pytest.mark.parametrize(("kind", "words"), [("audit", "yolov8n+jpeg75"), ("study", "mi-fgsm"), ("bench", "auto")])
def test_a_run_folder_gives_its_report_and_is_left_whole(tmp_path, kind, words):
    folder = shutil.copytree(RELEASED / kind, tmp_path / kind)
    advyolo.report(folder)
    assert words in (folder / "report.html").read_text()
    assert (folder / "results.json").read_bytes() == (RELEASED / kind / "results.json").read_bytes()


def test_an_audit_is_compared_with_a_new_one(world, tmp_path):
    from advyolo.datasets.generated import generated

    advyolo.audit(
        generated(tmp_path, 2, 2), world.v8, tmp_path / "new", attack="noise", conditions=False, eps=8, white_box=False
    )
    old = json.loads((RELEASED / "audit" / "results.json").read_text())
    clean, noise, _ = advyolo.report(RELEASED / "audit", tmp_path / "new")["changes"]
    assert (clean["first"], noise["attack"]) == (pytest.approx(old["clean"]["yolov8n"]["map"]), "noise")


def test_an_adversarial_dataset_is_read_and_scored(world):
    assert advyolo.data(RELEASED / "attacked")["boxes"] == 9
    assert sum(list(advyolo.evaluate(RELEASED / "attacked", world.v8)["yolov8n"]["outcomes"].values())[:4]) == 9


def test_a_checkpoint_has_the_tensors_that_the_network_has_now(tmp_path):
    header = gzip.decompress((RELEASED / "advyolo-cf-n.header.gz").read_bytes())
    size = max(entry["data_offsets"][1] for entry in json.loads(header[8:]).values() if "data_offsets" in entry)
    (tmp_path / "m.pt").write_bytes(header + bytes(size))
    found = advyolo.info(tmp_path / "m.pt")
    assert (found["names"], found["imgsz"]) == (["airplane", "storage tank", "ship"], 192)


def test_a_trained_checkpoint_scores_as_it_did(real, zoo):
    found = advyolo.evaluate(real / "nwpu", zoo / "advyolo-cf-n.pt", limit=4)
    assert found["advyolo-cf-n"]["map"] == pytest.approx(0.606, abs=0.002)


SECOND = RELEASED.with_name("0.2.0") / "audit"


def test_an_audit_of_the_second_release_is_judged_again_and_says_so(tmp_path):
    folder = shutil.copytree(SECOND, tmp_path / "audit")
    advyolo.report(folder)
    summary = (folder / "summary.md").read_text()
    assert "advyolo 0.2.0 ran this audit" in summary
    assert "the attack itself has not been tested" in summary
    assert (folder / "results.json").read_bytes() == (SECOND / "results.json").read_bytes()


@pytest.mark.slow
def test_its_folder_takes_a_new_audit_which_gives_the_same_figures(tmp_path, no_search):
    folder = shutil.copytree(SECOND, tmp_path / "audit")
    options = {"source": analytic.HALF["source"], "eps": 2, "condition": "blur", "max_asr": 0.5}
    result = advyolo.audit(analytic.dataset(tmp_path / "squares"), analytic.squares(), folder, **options)
    assert result.gate == "passed"
    compared = advyolo.report(SECOND, folder, max_drop=0.02)
    assert (compared.missed, {change.difference for change in compared.changes}) == ([], {0})
