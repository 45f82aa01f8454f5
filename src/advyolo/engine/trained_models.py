"""The models that a run trains: once for all runs, in the cache, with a copy in each run's folder."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from advyolo.core.files import cache_folder, write
from advyolo.core.keys import Key
from advyolo.core.progress import log
from advyolo.core.runtime import lane_count, lane_pool
from advyolo.datasets.discovery.folders import RUN_MARKER
from advyolo.engine.compute.workers import Place, Work, Workers
from advyolo.training.job import Training


def kept_model(folder: Path, training: Training) -> Path:
    """Where a run keeps a model that it needed, so that its figures outlast the cache."""
    return folder / RUN_MARKER / training.cached_path.relative_to(cache_folder())


class BackgroundTrainer:
    """Trains on one core while the run does other work, since a second core speeds a small network by only a tenth."""

    def __init__(self, folder: Path, workers: Workers, lane: Executor) -> None:
        self._folder = folder
        self._workers = workers
        self._lane = lane
        self._started: dict[Key, Future[None]] = {}

    @classmethod
    @contextmanager
    def open(cls, folder: Path, workers: Workers) -> Iterator["BackgroundTrainer"]:
        with lane_pool(1, 1) as lane:
            yield cls(folder, workers, lane)

    def start(self, trainings: Mapping[str, Training]) -> None:
        """But not one that the clock bounds, which would get less done."""
        device = self._workers.device
        if device.type == "cpu" and lane_count(device) > 1 and self._workers.is_local:
            steady = {name: each for name, each in trainings.items() if each.recipe.budget.minutes is None}
            for each in _announced(_unkept(self._folder, steady)).values():
                self._started[each.key] = self._lane.submit(self._train, each)

    def _train(self, training: Training) -> None:
        with self._workers.lanes:
            training.run(training.cached_path, self._workers.device)

    def finish(self, name: str, training: Training) -> None:
        if training.key in self._started:
            self._started[training.key].result()
        train_and_keep(self._folder, {name: training}, self._workers)


def _unkept(folder: Path, trainings: Mapping[str, Training]) -> dict[str, Training]:
    return {name: each for name, each in trainings.items() if not kept_model(folder, each).exists()}


def _announced(trainings: Mapping[str, Training]) -> dict[str, Training]:
    """Those that the cache lacks."""
    untrained = {name: each for name, each in trainings.items() if not each.cached_path.exists()}
    for name, training in untrained.items():
        log.info("training %s; it is kept at %s", name, training.cached_path)
    return untrained


def train_and_keep(folder: Path, trainings: Mapping[str, Training], workers: Workers) -> None:
    wanted = _unkept(folder, trainings)
    untrained = _announced(wanted)
    # Given a shape, each gets a lane; alone, one gets them all.
    shape = (8192, 8192) if len(untrained) > 1 else None
    workers.run("models", [Work(_train, [(each, each.cached_path)], lambda _: shape) for each in untrained.values()])
    for training in wanted.values():
        write(kept_model(folder, training), training.cached_path.read_bytes())


def _train(wanted: list[tuple[Training, Path]], place: Place) -> list[dict[str, Any]]:
    return [training.run(path, place.device) for training, path in wanted]
