"""Who does the work: threads of this process, or Ray workers."""

import functools
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import torch

from advyolo.core.boxes import Size
from advyolo.core.errors import require
from advyolo.core.process import tune_process
from advyolo.core.progress import track
from advyolo.core.runtime import device_name, fast_dtype, in_lanes, lane_count, pick_device
from advyolo.engine.compute import cluster

T = TypeVar("T")
R = TypeVar("R")
PRECISIONS = ("float32", "bfloat16")
_BATCH_LIMITS = {True: (640 * 640, 8), False: (32 * 640 * 640, 64)}  # pixels and images, on a CPU and elsewhere


@dataclass(frozen=True)
class Place:
    """Where one piece of work runs: it shares the machine with `peers` pieces in all, and may use `lanes` threads."""

    device: torch.device
    peers: int = 1
    lanes: int = 1

    def each(self, work: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
        """Map the host's part of a batch, such as decoding. Beside a GPU, all the cores are free for it."""
        if self.device.type == "cpu":
            return list(map(work, *arguments))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(work, *arguments))


Job = Callable[[list[T], Place], list[R]]


@dataclass(frozen=True)
class Work(Generic[T, R]):
    """A job over items. The job may run in another process; `keep` takes each item's result in the caller's thread.

    Items of one `shape` share batches. One without a shape, such as a scene, is a batch that needs a whole machine.
    Works of one `kind` need like memory for a pixel.
    """

    job: Job[T, R]
    items: Sequence[T]
    shape: Callable[[T], Size | None] = lambda _: None
    keep: Callable[[R], object] = lambda _: None
    is_done: Callable[[T], bool] = lambda _: False
    kind: Hashable = None


class _Batch(NamedTuple):
    work: int
    items: list[Any]
    shape: Size | None
    kind: Hashable

    @property
    def is_alone(self) -> bool:
        return self.shape is None


_Results = Generator[tuple[int, list[Any]], None, None]
_fitted_in_worker: dict[Hashable, int] = {}


class ComputeOptions(TypedDict, total=False):
    """The hardware options of a command. Only `precision` changes results beyond rounding."""

    device: str | None
    batch: int | None
    precision: str | None
    workers: int | None
    ray: str | None


class Workers:
    """Runs work in batches, and keeps each result as soon as it is ready."""

    def __init__(self, options: ComputeOptions) -> None:
        # A driver without a GPU of its own checks the models on its CPU, and leaves the work to the cluster's.
        borrowed = options.get("device") == "cuda" and options.get("ray") and not torch.cuda.is_available()
        self.device = pick_device("cpu" if borrowed else options.get("device"))
        self._works_on = "cuda" if borrowed else self.device.type
        self.hardware = device_name(self.device)
        fastest = torch.bfloat16 if borrowed else fast_dtype(self.device)
        self.precision = options.get("precision") or str(fastest).removeprefix("torch.")
        self._fitted: dict[Hashable, int] = {}
        self._batch = options.get("batch")
        self._count = options.get("workers")
        self._address = options.get("ray")
        require(self._batch is None or self._batch > 0, "--batch must be at least 1")
        require(self._count is None or self._count > 0, "--workers must be at least 1")
        require(self.precision in PRECISIONS, f"--precision is one of {', '.join(PRECISIONS)}")
        self.dtype: torch.dtype = getattr(torch, self.precision)
        self._ray: Any = None
        self.batches_run = 0
        # Each batch takes one, as does a training beside them: more threads than cores only get in each other's way.
        self.lanes = threading.Semaphore(lane_count(self.device))

    @property
    def is_local(self) -> bool:
        return not (self._count or self._address)

    def batch(self, size: Size) -> int:
        """A core's cache is full with one image of 640 px. A GPU wants many, and halves a batch that does not fit."""
        pixels, most = _BATCH_LIMITS[self._works_on == "cpu"]
        return self._batch or min(max(1, pixels // (size[0] * size[1])), most)

    def run(self, title: str, works: Iterable[Work[Any, Any]]) -> None:
        """All the works share one queue, so that no worker waits while another work has a batch left.

        They take turns, so that an image is still decoded when the next work wants it.
        """
        works = list(works)
        # Finished items keep their places in the batches, so that a resumed run rounds as a whole one does.
        each = [[_Batch(at, *batch, work.kind) for batch in self._batches(work)] for at, work in enumerate(works)]
        every = [batch for turn in zip_longest(*each) for batch in turn if batch]
        batches = [batch for batch in every if not all(map(works[batch.work].is_done, batch.items))]
        if not batches:
            return
        self.batches_run += len(batches)
        jobs = [work.job for work in works]
        done = self._on_ray(jobs, batches) if self._ray else self._here(jobs, batches, len(every))
        results = ((index, result) for index, batch in done for result in batch)
        with closing(done):
            for index, result in track(results, title, sum(len(batch.items) for batch in batches)):
                works[index].keep(result)

    def _batches(self, work: Work[T, R]) -> Iterator[tuple[list[T], Size | None]]:
        groups = defaultdict(list)
        for item in work.items:
            groups[work.shape(item)].append(item)
        for size, group in groups.items():
            count = self.batch(size) if size else 1
            yield from ((group[at : at + count], size) for at in range(0, len(group), count))

    def _here(self, jobs: list[Job[Any, Any]], batches: list[_Batch], total: int) -> _Results:
        lanes = lane_count(self.device)
        shared = [batch for batch in batches if not batch.is_alone]

        def run(batch: _Batch) -> tuple[int, list[Any]]:
            place = Place(self.device, 1, lanes) if batch.is_alone else Place(self.device, min(lanes, len(shared)))
            with self.lanes:
                return batch.work, _fitting(jobs[batch.work], batch, place, self._fitted)

        yield from map(run, (batch for batch in batches if batch.is_alone))
        yield from in_lanes(run, shared, max(1, min(lanes, total)))

    def _on_ray(self, jobs: list[Job[Any, Any]], batches: list[_Batch]) -> _Results:
        sent = functools.cache(lambda index: self._ray.put(jobs[index]))
        on_gpu = self._works_on == "cuda"
        slots = self._count or max(1, int(self._ray.cluster_resources().get("GPU" if on_gpu else "CPU", 1)))
        calls = ((sent(batch.work), batch, self._works_on, min(slots, len(batches))) for batch in batches)
        yield from cluster.run(self._ray, _in_worker, calls, slots, on_gpu)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start or join Ray for the block, if it was asked for."""
        with nullcontext() if self.is_local else cluster.connected(self._address, self._count) as self._ray:
            if self._works_on != self.device.type:
                require(self._ray.cluster_resources().get("GPU"), f"--ray {self._address}: the cluster has no GPU")
                (self.hardware,) = cluster.run(self._ray, _hardware, [()], 1, True)
            yield


def _in_worker(job: Job[Any, R], batch: _Batch, device: str, peers: int) -> tuple[int, list[R]]:
    tune_process()
    torch.set_num_threads(1)
    return batch.work, _fitting(job, batch, Place(pick_device(device), peers), _fitted_in_worker)


def _hardware() -> str:
    return device_name(pick_device("cuda"))


def _fitting(job: Job[Any, R], batch: _Batch, place: Place, fitted: dict[Hashable, int]) -> list[R]:
    """Halve a batch that does not fit in memory, and note in `fitted` how many pixels its kind may have from now on."""
    results = list[R]()
    pixels = math.prod(batch.shape or (1,))
    waiting = batch.items
    while waiting:
        count = min(len(waiting), max(1, fitted.get(batch.kind, len(waiting) * pixels) // pixels))
        try:
            results += job(waiting[:count], place)
            waiting = waiting[count:]
        except torch.OutOfMemoryError:
            if count == 1:
                raise
            fitted[batch.kind] = count // 2 * pixels
    return results
