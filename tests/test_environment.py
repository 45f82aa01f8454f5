"""Living in someone's own environment: their Ultralytics, their PyTorch, and a server without a desktop."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from helpers import fingerprint, put, yolo_folder
from tiny import saved, tiny_yolo

from advyolo.networks import importing

ROOT = Path(__file__).parents[1]
PRELUDE = """
import json, logging, os, sys, warnings
import cv2, numpy, torch, PIL.Image

def process_state():
    return (
        dict(os.environ), torch.save, torch.load, PIL.Image.open, torch.get_num_threads(), cv2.getNumThreads(),
        torch.get_rng_state().tolist(), set(torch.serialization.get_safe_globals()), str(torch.ones(99) / 3),
        numpy.get_printoptions(), [each for each in warnings.filters if each[2] is torch.jit.TracerWarning],
    )

def ultralytics_state():
    from ultralytics import settings, utils
    from ultralytics.nn import tasks
    from ultralytics.utils import checks
    logger = logging.getLogger("ultralytics")
    return [
        logger.level, len(logger.handlers), len(logger.filters), str(settings.file_path), settings["runs_dir"],
        str(utils.RUNS_DIR), str(checks.USER_CONFIG_DIR), utils.AUTOINSTALL, utils.VERBOSE, tasks.SAFE_LOAD,
        utils.ONLINE, bool(checks.ONLINE),
    ]

# The network is a stand-in that says yes, and counts how often it is asked.
import socket
asked = []
socket.getaddrinfo = lambda *_: asked.append(1)
sys.addaudithook(lambda event, _: event == "socket.connect" and os._exit(9))

def call():
    import advyolo
    before, count = process_state(), len(asked)
    advyolo.evaluate("data", "m.pt")
    changed = [(old, new) for old, new in zip(before, process_state()) if old != new]
    assert not changed and len(asked) == count, (changed, asked)
"""


def run(script, home):
    environment = {"HOME": str(home), "PATH": os.defpath, "PYTHONPATH": str(ROOT / "src")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the settings lie elsewhere")
def test_a_call_leaves_ultralytics_as_it_was_whoever_imports_it_first(tmp_path):
    saved(tiny_yolo("RTDETRDecoder"), tmp_path / "m.pt")  # whose head imports more of Ultralytics
    yolo_folder(tmp_path / "data", names="[ship]")
    theirs_first = """
import ultralytics
ultralytics.settings.update(runs_dir="mine")
before = ultralytics_state()
call()
assert ultralytics_state() == before
print(json.dumps(before))
"""
    first = run(PRELUDE + theirs_first, tmp_path)
    assert first.returncode == 0, first.stderr
    expected = json.loads(first.stdout.splitlines()[-1])
    expected[5] = "mine"  # a constant, which follows the settings from the next import on
    settings = fingerprint(tmp_path / ".config")
    second = run(PRELUDE + "call()\nprint(json.dumps(ultralytics_state()))", tmp_path)
    assert second.returncode == 0, second.stderr
    assert json.loads(second.stdout) == expected
    assert fingerprint(tmp_path / ".config") == settings


@pytest.mark.slow
def test_a_first_use_prints_nothing_and_writes_only_in_our_cache(tmp_path):
    script = """
import sys, advyolo, advyolo.networks.building
advyolo.networks.building.build("yolov8n", ["ship"]), advyolo.audit
assert "torchvision" not in sys.modules, "it is slow to import"
"""
    done = run(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*")} <= {".cache"}


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("__version__ = '8.3.200'", "Ultralytics 8.3.200 is installed"),
        ("__version__ = '8.5.0'", "Ultralytics 8.5.0 is installed"),
        ("__version__ = '8.4.190'", "cannot be imported .No module named 'ultralytics.nn'"),
    ],
)
def test_a_release_that_we_cannot_use_gets_one_line(tmp_path, monkeypatch, code, cause):
    put(tmp_path / "ultralytics" / "__init__.py", code)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.partition(".")[0] == "ultralytics"]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(importing.InputError, match=f"^[^\n]*{cause}.*pip install"), importing.importing_ultralytics():
        import ultralytics.nn  # noqa: F401
    assert "ultralytics" not in sys.modules


def test_we_require_the_ultralytics_and_opencv_that_people_already_have():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"ultralytics{importing.SUPPORTED}" in project["dependencies"]
    required = project["dependencies"] + project["optional-dependencies"]["onnx"]
    assert not [each for each in required if "headless" in each or "onnxruntime" in each]


MODULE = """
#include <Python.h>
void draw(void), send_now(void);
void (*bound_at_once)(void) = send_now;
void window(void) { draw(); }
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "cv2", "loaded"};
PyMODINIT_FUNC PyInit_cv2(void) { return PyModule_Create(&module); }
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
def test_opencv_loads_without_the_libraries_of_its_windows(tmp_path):
    """A small compiled module plays OpenCV, and a library that is then deleted plays libGL."""
    put(tmp_path / "cv2" / "__init__.py", "from .cv2 import __doc__")
    put(tmp_path / "cv2.c", MODULE)
    put(tmp_path / "desktop.c", "void draw(void) {} void send_now(void) {}")
    gcc = ["gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-Wl,-z,lazy", "-fplt", "-o"]
    subprocess.run([*gcc, "libdesktop.so", "desktop.c"], cwd=tmp_path, check=True)
    subprocess.run([*gcc, "cv2/cv2.abi3.so", "cv2.c", "-L.", "-ldesktop"], cwd=tmp_path, check=True)
    (tmp_path / "libdesktop.so").unlink()
    start_up = (ROOT / "src" / "advyolo_headless.pth").read_text()
    listed = "advyolo_headless.DESKTOP_LIBRARIES['libdesktop.so'] = ('send_now', 'other')\n"
    assert run(start_up + listed + "import cv2; print(cv2.__doc__)", tmp_path).stdout == "loaded\n"
    assert "ImportError: libdesktop.so: cannot open" in run(start_up + "import cv2", tmp_path).stderr
