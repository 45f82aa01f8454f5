"""The benchmark: steps against the reference loops, and `auto` against the paper's method."""

import json

import pytest

from advyolo.attacks.presets import PAPER
from advyolo.paper.bench import race, step_times


@pytest.mark.slow
def test_bench_measures_side_by_side(world, tmp_path, cli, monkeypatch):
    for name in ("_ROUNDS", "_STEPS", "_MIN_IMAGES"):
        monkeypatch.setattr(step_times, name, 1)
    monkeypatch.setattr(race, "_STEP_COUNTS", (1, 3))
    models = "--source", world.other, "--target", world.v8
    shown = cli("bench", "--data", world.data, *models, "--limit", 1, "--eps", 8, "--no-osfd", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["step"]["seconds"].keys() == {"i-fgsm", PAPER, "plain", "art"}
    assert "peak convolution rate" in shown.out

    (duel,) = results["duels"]
    atr = {(cell["name"], cell["steps"]): cell["atr"] for cell in results["attacks"]}
    assert (duel["atr"], duel["auto_atr"]) == (atr[PAPER, 25], atr["auto", duel["auto_steps"]])
    assert duel["lead"]["difference"] == pytest.approx(duel["auto_atr"] - duel["atr"])
    assert duel["reached_at_steps"] == next((steps for steps in (1, 3) if atr["auto", steps] >= duel["atr"]), None)

    white_box = [(cell["name"], cell["sources"]) for cell in results["white_box"]]
    assert white_box == [("auto", ["yolov8n"]), ("auto-white-box", ["yolov8n"])]
    assert (tmp_path / "atr-by-seconds-eps8.svg").exists()
