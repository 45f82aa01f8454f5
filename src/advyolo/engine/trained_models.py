"""The models that a run trains: once for all runs, in the cache, with a copy in each run's folder."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from advyolo.core.files import cache_folder, write
from advyolo.core.keys import Key
from advyolo.core.progress import log
from advyolo.core.runtime import lane_count, lane_pool, stop_if_abandoned, stopping_at
from advyolo.datasets.discovery.folders import RUN_MARKER
from advyolo.engine.compute.workers import Place, Work, Workers
from advyolo.training.job import Training

_MANY_CORES = 6  # from which each shard of a training gets a second thread
_FILLS_A_BATCH = (8192, 8192)  # as the shape of an item, this gives it a lane of its own


def kept_model(folder: Path, training: Training) -> Path:
    """Give the path where a run keeps a model that it needed, so that its figures outlast the cache."""
    return folder / RUN_MARKER / training.cached_path.relative_to(cache_folder())


class BackgroundTrainer:
    """Trains models while the run does other work, each with a thread for every shard of its batches.

    Trainings leave one lane to the run. While the run only waits for them, they take that one too.
    """

    def __init__(self, folder: Path, workers: Workers, own_lanes: Executor, lane_of_the_run: Executor) -> None:
        self._folder = folder
        self._workers = workers
        self._own_lanes = own_lanes
        self._lane_of_the_run = lane_of_the_run
        # Counted here, since a lane's own thread sees only its share of the cores.
        self._threads_per_shard = 2 if lane_count(workers.device) >= _MANY_CORES else 1
        self._started: dict[Key, tuple[Training, Future[None]]] = {}
        self._borrowed: Future[None] | None = None

    @classmethod
    @contextmanager
    def open(cls, folder: Path, workers: Workers) -> Iterator["BackgroundTrainer"]:
        """Open a trainer for a run's folder. Leaving the block stops its trainings, which a later run resumes."""
        with lane_pool(max(1, lane_count(workers.device) - 1), 1) as own_lanes, lane_pool(1, 1) as lane_of_the_run:
            yield cls(folder, workers, own_lanes, lane_of_the_run)

    def start(self, trainings: Mapping[str, Training]) -> None:
        """Start those of these trainings that are neither done nor started, where there is a core to spare.

        One with a time limit waits for `finish`, since it would get less done on a shared machine.
        """
        device = self._workers.device
        if device.type != "cpu" or lane_count(device) == 1 or not self._workers.is_local:
            return
        for name, training in trainings.items():
            is_done = kept_model(self._folder, training).exists() or training.cached_path.exists()
            if not (is_done or training.key in self._started or training.recipe.budget.minutes):
                self._workers.check_deadline()
                _announce(name, training)
                self._submit(training, self._own_lanes)

    def finish(self, name: str, training: Training) -> None:
        """Wait for a model, or train it now, and put it in the run's folder."""
        if training.key in self._started:
            self._lend_the_runs_lane(training)
            _, future = self._started.pop(training.key)
            future.result()
        train_and_keep(self._folder, {name: training}, self._workers)

    def _lend_the_runs_lane(self, awaited: Training) -> None:
        """While the run waits, start a training that is still queued: the awaited one if possible."""
        is_lent = self._borrowed is not None and not self._borrowed.done()
        if is_lent or self._started[awaited.key][1].done():
            return
        for training, future in [self._started[awaited.key], *self._started.values()]:
            if future.cancel():  # which succeeds only if it has not begun
                self._borrowed = self._submit(training, self._lane_of_the_run)
                return

    def _submit(self, training: Training, lanes: Executor) -> Future[None]:
        """Queue a training, which will stop at the run's present deadline."""
        future = lanes.submit(self._train, training, self._workers.deadline)
        self._started[training.key] = training, future
        return future

    def _train(self, training: Training, deadline: float | None) -> None:
        """Run a training in the lane of this thread. On a large machine, further threads compute weight gradients."""
        torch.set_num_threads(training.recipe.shards * self._threads_per_shard)
        with stopping_at(deadline), self._workers.lanes.one():
            stop_if_abandoned()
            training.run(training.cached_path, self._workers.device)


def train_and_keep(folder: Path, trainings: Mapping[str, Training], workers: Workers) -> None:
    """Train the models that the cache lacks, and copy into the run's folder those that it lacks."""
    wanted = {name: training for name, training in trainings.items() if not kept_model(folder, training).exists()}
    untrained = {name: training for name, training in wanted.items() if not training.cached_path.exists()}
    shape = _FILLS_A_BATCH if len(untrained) > 1 else None  # one training alone gets every core
    works = []
    for name, training in untrained.items():
        workers.check_deadline()
        _announce(name, training)
        works.append(Work(_train, [(training, training.cached_path)], shape=lambda _: shape))
    workers.run("models", works)
    for training in wanted.values():
        write(kept_model(folder, training), training.cached_path.read_bytes())


def _announce(name: str, training: Training) -> None:
    log.info("training %s; it is kept at %s", name, training.cached_path)


def _train(wanted: list[tuple[Training, Path]], place: Place) -> list[dict[str, Any]]:
    """Run trainings as a job. Each comes with its path, since a worker's idea of the cache folder may differ."""
    return [training.run(path, place.device) for training, path in wanted]
