"""Fixtures. Tests that need trained detectors take the zoo's, or else train the demo's."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

# Set ADVYOLO_TEST_CACHE to keep the trained detectors between runs. pytest-xdist's workers inherit the folder.
OWNS_CACHE = "ADVYOLO_TEST_CACHE" not in os.environ
if OWNS_CACHE:
    os.environ["ADVYOLO_TEST_CACHE"] = tempfile.mkdtemp(prefix="advyolo-tests-")
CACHE = Path(os.environ["ADVYOLO_TEST_CACHE"])
os.environ["ADVYOLO_CACHE"] = str(CACHE)
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # workers share the cores, so idle threads must not spin
REAL_DATA = Path(os.environ.get("ADVYOLO_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
ZOO = REAL_DATA.parent / "zoo"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_sessionfinish():
    if OWNS_CACHE:
        shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture(autouse=True)
def one_thread():
    """Each worker has a core. The session's fixtures, which the other worker waits for, keep them all.

    The count is put back in any case, since Ultralytics' own predictor and trainer change it for good.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def real():
    if not REAL_DATA.is_dir():
        assert "ADVYOLO_TEST_DATA" not in os.environ, f"{REAL_DATA} is missing"
        pytest.skip("real datasets are absent; set ADVYOLO_TEST_DATA to their folder")
    return REAL_DATA


@pytest.fixture(scope="session")
def zoo():
    if not ZOO.is_dir():
        pytest.skip("trained detectors are absent; put them in zoo/, beside the folder of real datasets")
    return ZOO


@pytest.fixture(scope="session")
def world():
    """Scenes of 192 px with three classes, an AdvYOLO `source`, and two stock detectors, `v8` and `other`."""
    from worlds import from_zoo

    from advyolo.commands.demo import demo_files

    with FileLock(CACHE / "world.lock"):
        data, source, targets = from_zoo(REAL_DATA / "nwpu", ZOO, CACHE / "world") if ZOO.is_dir() else demo_files()
    return SimpleNamespace(data=data, source=source, v8=targets[0], other=targets[1])


@pytest.fixture(scope="session")
def scenes(world):
    """The validation scenes in memory."""
    from advyolo.datasets.reading import DatasetReader

    dataset = DatasetReader(world.data).open()
    images, objects = [s.image.read() for s in dataset.samples], [s.boxes for s in dataset.samples]
    return SimpleNamespace(dataset=dataset, images=images, objects=objects)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""
    from advyolo.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=json.loads(out) if out.startswith("{") else None)

    return run


@pytest.fixture
def no_search(monkeypatch):
    """Leave out the search for the halving ε, which is most of the audit of a detector that stands."""
    monkeypatch.setattr("advyolo.auditing.attacking._search_halving_eps", lambda *_: None)
