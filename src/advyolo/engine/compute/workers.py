"""Who does the work: threads of this process, or Ray's workers."""

import functools
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import zip_longest
from typing import Any, TypeVar

import torch

from advyolo.core.boxes import Size
from advyolo.core.errors import require
from advyolo.core.process import tune_process
from advyolo.core.progress import track
from advyolo.core.runtime import (
    OutOfTime,
    device_name,
    fast_dtype,
    in_lanes,
    lane_count,
    pick_device,
    stop_if_abandoned,
    stopping_at,
)
from advyolo.engine.compute import cluster
from advyolo.engine.compute.batches import Batch, Job, Place, Work
from advyolo.engine.compute.lanes import Lanes

__all__ = ["OutOfTime", "Place", "Work", "Workers"]

R = TypeVar("R")
PRECISIONS = ("float32", "bfloat16")
# The most pixels and images in a batch. A core's cache is full with one image of 640 px, but a GPU wants many.
_CPU_BATCH = 640 * 640, 8
_GPU_BATCH = 32 * 640 * 640, 64

_Results = Generator[tuple[int, list[Any]], None, None]  # for each batch, its work's position and its items' results
_lane_of_ray_worker = Lanes(1)


class Workers:
    """Runs work in batches, and keeps each result as soon as it is ready.

    The options are `device`, `batch`, `precision`, `workers` and `ray`. Only `precision` changes results beyond
    rounding. Past the `deadline`, a value of `time.monotonic()`, work that is not done raises `OutOfTime`.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._batch_size = options.get("batch")
        self._ray_workers = options.get("workers")
        self._ray_address = options.get("ray")
        require(self._batch_size is None or self._batch_size > 0, "--batch must be at least 1")
        require(self._ray_workers is None or self._ray_workers > 0, "--workers must be at least 1")
        # A driver without a GPU of its own checks the models on its CPU, and leaves the work to the cluster's GPUs.
        borrows_gpus = options.get("device") == "cuda" and self._ray_address and not torch.cuda.is_available()
        self.device = pick_device("cpu" if borrows_gpus else options.get("device"))
        self._works_on = "cuda" if borrows_gpus else self.device.type
        self.hardware = device_name(self.device)
        fastest = torch.bfloat16 if borrows_gpus else fast_dtype(self.device)
        self.precision = options.get("precision") or str(fastest).removeprefix("torch.")
        require(self.precision in PRECISIONS, f"--precision is one of {', '.join(PRECISIONS)}")
        self.dtype: torch.dtype = getattr(torch, self.precision)
        self.lanes = Lanes(lane_count(self.device))
        self.deadline: float | None = None
        self.batches_run = 0
        self._ray: Any = None

    @property
    def is_local(self) -> bool:
        """Whether all work stays in this process."""
        return not (self._ray_workers or self._ray_address)

    def batch(self, size: Size) -> int:
        """Say how many images of this size share a batch."""
        max_pixels, max_images = _CPU_BATCH if self._works_on == "cpu" else _GPU_BATCH
        width, height = size
        return self._batch_size or min(max(1, max_pixels // (width * height)), max_images)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start or join Ray for the block, if it was asked for."""
        if self.is_local:
            yield
            return
        with cluster.connected(self._ray_address, self._ray_workers) as self._ray:
            if self._works_on != self.device.type:
                require(self._ray.cluster_resources().get("GPU"), f"--ray {self._ray_address}: the cluster has no GPU")
                (self.hardware,) = cluster.run(self._ray, _gpu_name, [()], 1, True)
            yield

    def check_deadline(self) -> None:
        """Raise `OutOfTime` if the deadline has passed."""
        with stopping_at(self.deadline):
            stop_if_abandoned()

    def run(self, title: str, works: Iterable[Work[Any, Any]]) -> None:
        """Do what is not yet done of these works, under a progress bar with this title.

        They share one queue, so that no worker waits while any has a batch left. They take turns in it, so that an
        image is still decoded when the next work wants it.
        """
        works = list(works)
        if all(work.is_done(item) for work in works for item in work.items):
            return
        self.check_deadline()
        turns = zip_longest(*(work.batches(position, self.batch) for position, work in enumerate(works)))
        every_batch = [batch for turn in turns for batch in turn if batch]
        batches = [batch for batch in every_batch if not all(map(works[batch.work].is_done, batch.items))]
        self.batches_run += len(batches)
        jobs = [work.job for work in works]
        finished = self._on_ray(jobs, batches) if self._ray else self._here(jobs, batches, len(every_batch))
        results = ((position, result) for position, batch_results in finished for result in batch_results)
        with stopping_at(self.deadline), closing(finished):
            for position, result in track(results, title, sum(len(batch.items) for batch in batches)):
                works[position].keep(result)

    def _here(self, jobs: list[Job[Any, Any]], batches: list[Batch], all_batches: int) -> _Results:
        """Run batches in this process: first those that need every lane, and then the others side by side.

        `all_batches` counts the finished ones too, so that a resumed run gives a batch the threads that it first had.
        """
        lanes = lane_count(self.device)
        shared = [batch for batch in batches if not batch.is_alone]
        whole_machine = Place(self.device, lanes=lanes)
        one_lane = Place(self.device, peers=min(lanes, len(shared)))

        def run(batch: Batch) -> tuple[int, list[Any]]:
            return batch.work, self.lanes.run(jobs[batch.work], batch, whole_machine if batch.is_alone else one_lane)

        yield from in_lanes(run, [batch for batch in batches if batch.is_alone], 1)
        yield from in_lanes(run, shared, min(lanes, all_batches))

    def _on_ray(self, jobs: list[Job[Any, Any]], batches: list[Batch]) -> _Results:
        """Run batches on Ray, one on each of its cores or GPUs. Each job is sent to the cluster only once."""
        sent_job = functools.cache(lambda position: self._ray.put(jobs[position]))
        on_gpu = self._works_on == "cuda"
        slots = self._ray_workers or max(1, int(self._ray.cluster_resources().get("GPU" if on_gpu else "CPU", 1)))
        peers = min(slots, len(batches))
        calls = ((sent_job(batch.work), batch, self._works_on, peers) for batch in batches)
        yield from cluster.run(self._ray, _in_ray_worker, calls, slots, on_gpu)


def _in_ray_worker(job: Job[Any, R], batch: Batch, device: str, peers: int) -> tuple[int, list[R]]:
    """Run one batch in one of Ray's processes, which has a core or a GPU to itself."""
    tune_process()
    torch.set_num_threads(1)

    def among_peers(items: list[Any], place: Place) -> list[R]:
        return job(items, Place(place.device, peers))

    return batch.work, _lane_of_ray_worker.run(among_peers, batch, Place(pick_device(device)))


def _gpu_name() -> str:
    return device_name(pick_device("cuda"))
