"""The wheel, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder


@pytest.mark.slow
def test_the_wheel_holds_the_templates_and_the_specs(tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    assert {path.name for path in tmp_path.glob("advyolo_*")} == {"advyolo_headless.py", "advyolo_headless.pth"}
    (tmp_path / "run").mkdir()
    for name in ("results.json", "gallery.json"):
        shutil.copy(Path(__file__).parent / "fixtures" / "0.1.0" / "audit" / name, tmp_path / "run")
    script = """
import advyolo, advyolo.paper.study.spec as spec
spec.read_spec("paper")
advyolo.report("run")
print(advyolo.__file__)
"""
    used = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert Path(used.strip()).is_relative_to(tmp_path)
    assert "Its accuracy (mAP) goes from" in (tmp_path / "run" / "report.html").read_text()
