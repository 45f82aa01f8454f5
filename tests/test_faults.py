"""Kills, full disks, lost workers and occupied folders: nothing is lost, and the same command resumes."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import fingerprint, put

import advyolo
from advyolo.core.errors import InputError
from advyolo.core.runtime import in_lanes, stop_if_abandoned
from advyolo.engine.compute import cluster
from advyolo.engine.compute.workers import Place, Work, Workers
from advyolo.engine.store.journal import Journal, claim

OPTIONS = {"attack": "pgd-10", "eps": 4, "steps": 3, "limit": 16, "batch": 1}
LANES = 2


def arguments(world, out):
    options = [f"--{key}={value}" for key, value in OPTIONS.items()]
    return ["attack", f"--data={world.data}", f"--source={world.other}", f"--out={out}", *options]


def dataset(folder):
    return {
        name: digest for name, digest in fingerprint(folder).items() if not name.startswith((".advyolo", "attack.json"))
    }


@pytest.fixture(scope="module")
def expected(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    advyolo.attack(world.data, world.other, folder, **OPTIONS)
    return dataset(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_resumes_and_redoes_little(world, tmp_path, cli, expected, sent, status):
    with subprocess.Popen(
        [sys.executable, "-m", "advyolo", *arguments(world, tmp_path)],
        env=os.environ | {"OMP_NUM_THREADS": str(LANES)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell passes it on ignored
    ) as process:
        while len(list(tmp_path.glob("images/*.png"))) < 5 and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(sent)
    assert process.returncode == status
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("images/*.png")}
    with pytest.raises(InputError, match="did not finish"):
        advyolo.data(tmp_path)
    assert cli(*arguments(world, tmp_path)).status == 0
    assert dataset(tmp_path) == expected
    assert sum(path.stat().st_mtime_ns != then for path, then in written.items()) <= LANES


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 1, 9, 34])
def test_a_full_disk_leaves_whole_files_and_resumes(world, tmp_path, cli, expected, monkeypatch, room):
    calls = iter(range(room))

    def fsync(descriptor):
        if next(calls, None) is None:
            os.ftruncate(descriptor, 3)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = cli(*arguments(world, tmp_path))
    assert (result.status, str(tmp_path) in result.err, "No space left" in result.err) == (2, True, True)
    assert dataset(tmp_path).items() <= expected.items()
    assert cli(*arguments(world, tmp_path)).status == 0
    assert dataset(tmp_path) == expected


def test_a_folder_with_other_settings_users_files_or_a_live_run_is_refused(world, tmp_path):
    options = OPTIONS | {"limit": 1}
    advyolo.attack(world.data, world.other, tmp_path / "ours", **options)
    put(tmp_path / "theirs" / "notes.txt", "mine")
    before = fingerprint(tmp_path)
    with pytest.raises(InputError, match="differs in seed"):
        advyolo.attack(world.data, world.other, tmp_path / "ours", seed=1, **options)
    with pytest.raises(InputError, match=r"already holds notes\.txt"):
        advyolo.attack(world.data, world.other, tmp_path / "theirs", **options)
    assert fingerprint(tmp_path) == before
    with claim(tmp_path / "live", {}), pytest.raises(InputError, match="another run"):
        advyolo.attack(world.data, world.other, tmp_path / "live", **options)


def test_a_batch_that_does_not_fit_is_halved_and_its_size_remembered():
    def job(batch, place):
        if len(batch) > 2:
            failures.append(len(batch))
            raise torch.OutOfMemoryError
        return batch

    kept, failures, workers = [], [], Workers({"device": "cpu", "batch": 8})
    for _ in range(2):
        workers.run("", [Work(job, range(19), lambda _: (8, 8), kept.append, kind="one")])
    assert (kept, failures) == ([*range(19)] * 2, [8, 4])


class Memory:
    """A GPU's memory, which holds so many images, and a job whose first two batches are in it at the same time."""

    def __init__(self, images):
        self.free, self.lock, self.fitted = images, threading.Lock(), []
        self.first_two = threading.Barrier(2, timeout=10)
        self.calls = 0

    def job(self, batch, place):
        with self.lock:
            self.calls += 1
            is_early, fits = self.calls <= 2, len(batch) <= self.free
            self.free -= len(batch) * fits
        if is_early:
            self.first_two.wait()
        if not fits:
            raise torch.OutOfMemoryError
        with self.lock:
            self.free += len(batch)
            self.fitted.append(len(batch))
        return batch


@pytest.mark.parametrize(("memory", "batch", "settled"), [(1, 1, 1), (8, 8, 4), (5, 8, 2)])
def test_memory_that_the_other_lane_holds_neither_fails_a_run_nor_shrinks_its_batches_to_one(memory, batch, settled):
    torch.set_num_threads(2)
    gpu, kept = Memory(memory), []
    Workers({"device": "cpu", "batch": batch}).run("", [Work(gpu.job, range(64), lambda _: (8, 8), kept.append)])
    assert (sorted(kept), gpu.fitted[-1]) == ([*range(64)], settled)


def test_an_image_that_does_not_fit_even_alone_is_refused_with_a_remedy():
    torch.set_num_threads(2)
    with pytest.raises(InputError, match=r"too little free memory.*--imgsz"):
        Workers({"device": "cpu", "batch": 1}).run("", [Work(Memory(0).job, range(4), lambda _: (8, 8))])


@pytest.mark.parametrize("device", ["mps", "meta", "gpu", "cuda:99"])
def test_a_device_that_cannot_be_used_is_named(device):
    with pytest.raises(InputError, match=f"device '{device}' cannot be used"):
        Workers({"device": device})


def test_a_journal_that_is_damaged_anywhere_gives_its_values_or_says_so(tmp_path):
    values = {str(item): bytes([item]) * 300 for item in range(60)}
    with claim(tmp_path, {}) as journal:
        for item, value in values.items():
            journal.put("job", item, value)
    file = tmp_path / ".advyolo" / "journal.sqlite"
    whole, refusals = file.read_bytes(), []
    damaged = [whole[:at] + b"\xff" * 40 + whole[at + 40 :] for at in range(0, len(whole) - 40, 509)]
    for content in (*damaged, whole[: len(whole) // 2], b"no database" * 100):
        file.write_bytes(content)
        try:
            with closing(Journal(file)) as journal:
                assert all(journal.get("job", item) in (value, None) for item, value in values.items())
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > len(damaged) / 2
    assert all("journal.sqlite: is damaged" in refusal and "delete it" in refusal for refusal in refusals)


def test_ray_is_started_without_its_api_server_and_left_as_it_was(monkeypatch):
    """That server asks cloud metadata services where it runs. Nothing is started here."""
    node = SimpleNamespace(Node=type("Node", (), {"start_api_server": lambda *_: started.append("server")}))
    started, environment = [], dict(os.environ)
    ray = SimpleNamespace(is_initialized=lambda: False, shutdown=lambda: None)
    ray.init = lambda *_, **__: (node.Node().start_api_server(), started.append(os.environ["RAY_USAGE_STATS_ENABLED"]))
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray._private.node", node)
    with cluster.connected(None, 1):
        assert started == ["0"]
    node.Node().start_api_server()
    assert (started, dict(os.environ)) == (["0", "server"], environment)
    del node.Node.start_api_server  # as if a release had renamed it
    with pytest.raises(AttributeError), cluster.connected(None, 1):
        pass
    assert len(started) == 2


def test_beside_a_gpu_the_hosts_part_of_a_batch_runs_on_several_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    together = threading.Barrier(4, timeout=10)
    assert Place(torch.device("meta")).each(lambda x: (together.wait(), x)[1], range(8)) == [*range(8)]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the driver has a GPU")
def test_a_driver_without_a_gpu_sends_large_batches_to_the_clusters(monkeypatch):
    def run(ray, function, calls, slots, on_gpu):
        for call in calls:
            sent.append((on_gpu, slots, call and (len(call[1].items), call[2])))
            yield (0, []) if call else "their GPU"

    sent, ray = [], SimpleNamespace(cluster_resources=lambda: {"CPU": 8, "GPU": 2}, put=lambda job: job)
    monkeypatch.setattr(cluster, "connected", lambda *_: nullcontext(ray))
    monkeypatch.setattr(cluster, "run", run)
    workers = Workers({"device": "cuda", "ray": "127.0.0.1:1"})
    with workers.started():
        workers.run("", [Work(None, range(40), lambda _: (640, 640))])
    assert (workers.device.type, workers.precision, workers.hardware) == ("cpu", "bfloat16", "their GPU")
    assert sent[1:] == [(True, 2, (32, "cuda")), (True, 2, (8, "cuda"))]


def test_an_error_in_one_lane_stops_the_long_work_of_another():
    def work(fails):
        if fails:
            started.wait()
            raise InputError("bad")
        started.set()
        for _ in range(5000):
            stop_if_abandoned()
            time.sleep(0.002)
        finished.set()

    started, finished = threading.Event(), threading.Event()
    with pytest.raises(InputError):
        list(in_lanes(work, [False, True], 2))
    assert not finished.is_set()


@pytest.mark.slow
def test_ray_gives_the_same_dataset_and_survives_a_lost_worker(world, tmp_path, expected):
    @dataclass(frozen=True)
    class DieOnce:
        marker: str

        def __call__(self, batch):
            with Path(self.marker, str(os.getpid())).open("a") as file:
                file.write(".")
            if len(list(Path(self.marker).iterdir())) == 1 and Path(self.marker, str(os.getpid())).stat().st_size == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return batch

    (tmp_path / "workers").mkdir()
    attack = replace(advyolo.preset("pgd-10"), views=((DieOnce(str(tmp_path / "workers")),),))
    advyolo.attack(world.data, world.other, tmp_path / "out", **OPTIONS | {"attack": attack}, workers=2)
    assert dataset(tmp_path / "out") == expected
    calls = {int(path.name): path.stat().st_size for path in (tmp_path / "workers").iterdir()}
    assert os.getpid() not in calls
    assert sum(calls.values()) == 16 * 3 + 1  # each step once, and the one that was lost
    assert len(calls) <= 3


@pytest.mark.slow
def test_a_study_joins_a_running_cluster_which_trains_attacks_and_scores(world, tmp_path):
    spec = put(
        tmp_path / "spec.yaml",
        f"datasets: {{scenes: {world.data}}}\nlimit: 2\nimgsz: 192\ntrain: {{epochs: 0.01}}\n"
        f"models: {{a: {world.other}}}\ntargets: a\n"
        "studies: {s: {grids: {attacks: i-fgsm, sources: [a, yolov5nu], eps: 8, steps: 2}}}",
    )
    # Without `_here`, any work that stayed in the driver would fail.
    driver = "import sys, advyolo.cli.main as m, advyolo.engine.compute.workers as w; "
    driver += "w.Workers._here = 0; sys.exit(m.main())"
    with cluster.connected(None, 1) as ray:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        assert "dashboard" not in ray._private.worker._global_node.all_processes
        options = "--out", tmp_path / "out", "--ray", ray.get_runtime_context().gcs_address, "--json"
        joined = json.loads(subprocess.check_output([sys.executable, "-c", driver, "study", spec, *options]))
    here = advyolo.attack(world.data, world.other, tmp_path / "here", attack="i-fgsm", eps=8, steps=2, limit=2)
    assert joined["computed"] == 2
    assert joined["datasets"]["scenes"]["cells"][0]["ssim"] == pytest.approx(here["ssim"], abs=1e-3)


@pytest.mark.slow
def test_a_geotiff_that_does_not_fit_the_disk_is_an_error_and_is_mended(real, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    resource = pytest.importorskip("resource")
    command = [sys.executable, "-m", "advyolo", "attack", "--data", real / "geotiff", "--attack", "noise", "--out"]
    done = subprocess.run([*command, tmp_path / "a"], preexec_fn=small_disk, capture_output=True, text=True)
    assert (done.returncode, ".tif: File too large" in done.stderr) == (2, True)
    for name in "ab":
        advyolo.attack(real / "geotiff", None, tmp_path / name, attack="noise")
    assert dataset(tmp_path / "a") == dataset(tmp_path / "b")


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_a_failed_standard_output_is_no_missed_threshold(world):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "advyolo", "data", world.data], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, b"standard output" in done.stderr) == (2, True)
