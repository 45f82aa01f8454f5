"""How long work takes on this machine: as measured in this run, or else estimated from a network's size."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import median

import torch
from torch.nn.functional import conv2d

from advyolo.core.runtime import in_lanes, lane_count
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import Done, Task
from advyolo.engine.compute.workers import Workers
from advyolo.networks import building, checkpoints
from advyolo.training.job import Training

# The cost of other work on the same pixels, in attack steps.
SCORING = 1.0
_TRAINING = 3.2
_SHARE_OF_PEAK = 0.5  # that an attack step reaches
_GFLOPS_PER_MILLION_WEIGHTS = 2.7  # at 640 px, as the YOLO family has
_USUAL_WEIGHTS = 1e7
_PEAK_TRIES = 8  # they are short, so one stall of the machine can spoil several
_MIN_GFLOPS = 6  # below this, a step's time no longer falls with its convolutions

Network = Model | str | checkpoints.Stored  # a model that is open, the name of one to build, or a checkpoint


@dataclass(frozen=True)
class Pace:
    """Estimates from a network's size and this machine's speed at convolutions."""

    workers: Workers

    def step(self, gflops: float, pixels: float) -> float:
        """Give the seconds for one attack step on so many pixels, of a network with `gflops` at 640 px."""
        if not gflops:
            return 0
        workers = self.workers
        peak = _cached_peak(workers.device, workers.dtype, workers.batch((640, 640)), torch.get_num_threads())
        forward_and_back = 2 * max(gflops, _MIN_GFLOPS) * pixels / 640**2
        return forward_and_back / (_SHARE_OF_PEAK * peak)

    def training(self, training: Training) -> float:
        """Give the seconds for a training, which are none if its result is in the cache."""
        if training.cached_path.exists():
            return 0
        budget = training.recipe.budget
        epoch = _TRAINING * self.step(gflops_of(training.model, self.workers), training.epoch_pixels)
        return min((budget.epochs or math.inf) * epoch, 60 * (budget.minutes or math.inf))


class Timings:
    """The seconds that this run's finished batches took, for each model."""

    def __init__(self) -> None:
        self._seconds_per_pixel: dict[Hashable, list[float]] = defaultdict(list)

    def add(self, task: Task, done: Done, pixels: int) -> None:
        """Note the times of one finished image, of so many pixels."""
        for key, detected in done.detected.items():
            seconds = detected.seconds + done.handling_seconds / len(done.detected)
            self._seconds_per_pixel["scoring", task.targets[key]].append(seconds / pixels)
        cell = task.variant
        if isinstance(cell, Cell) and done.was_attacked and done.record and not done.record.carried_from:
            passes = cell.attack.steps * len(cell.attack.views) * len(cell.sources)
            for source in cell.sources:
                self._seconds_per_pixel["step", source].append(done.record.seconds / max(passes, 1) / pixels)

    def seconds_per_pixel(self, work: str, model: Network) -> float | None:
        """Give the usual time of `scoring` or of an attack `step`, if this model has done any.

        It is the median, since a model's first batches also warm it up.
        """
        measured = self._seconds_per_pixel.get((work, model))
        return median(measured) if measured else None


@dataclass(frozen=True)
class ImagePace:
    """Wall seconds for one image of so many `pixels`, while all lanes are at work."""

    workers: Workers
    timings: Timings
    pixels: float

    def step(self, source: Network) -> float:
        """Give the seconds for one step of an attack from this source."""
        measured = self.timings.seconds_per_pixel("step", source)
        return measured * self.pixels if measured else self._estimated_step(source)

    def scoring(self, target: Model) -> float:
        """Give the seconds to read or change an image and run this target on it."""
        measured = self.timings.seconds_per_pixel("scoring", target)
        return measured * self.pixels if measured else SCORING * self._estimated_step(target)

    def training(self, training: Training) -> float:
        """Give the seconds for a whole training, which are none if its result is in the cache."""
        return Pace(self.workers).training(training)

    def _estimated_step(self, network: Network) -> float:
        return Pace(self.workers).step(gflops_of(network, self.workers), self.pixels)


def gflops_of(network: Network, workers: Workers) -> float:
    """Estimate a network's GFLOPs at 640 px from the number of its weights."""
    if isinstance(network, Model):
        weights = network.load(workers.device).parameters or _USUAL_WEIGHTS
    else:
        weights = _weight_count(network)
    return _GFLOPS_PER_MILLION_WEIGHTS * weights / 1e6


@functools.lru_cache(maxsize=16)
def _weight_count(model: str | checkpoints.Stored) -> int:
    """Count the weights of a network that is built by name, or of a checkpoint."""
    network = building.build(model, ["object"]) if isinstance(model, str) else checkpoints.load(model).network
    return sum(weight.numel() for weight in network.parameters())


def peak_gflops(device: torch.device, dtype: torch.dtype, batch: int, repeats: int = 20) -> float:
    """Measure the rate of a wide 3×3 convolution, on every lane at once, as the best of several tries."""
    channels = 256
    side = 40
    lanes = lane_count(device)
    images = torch.ones(batch, channels, side, side).to(device, dtype, memory_format=torch.channels_last)
    weight = torch.ones(channels, channels, 3, 3).to(device, dtype, memory_format=torch.channels_last)

    def convolve(_lane: int) -> float:
        for _ in range(repeats):
            output = conv2d(images, weight, padding=1)
        return output[0, 0, 0, 0].item()  # reading a value waits for a GPU

    def timed() -> float:
        started = time.perf_counter()
        list(in_lanes(convolve, range(lanes), lanes))
        return time.perf_counter() - started

    operations = 2 * weight.numel() * side**2 * batch * repeats * lanes
    return operations / min(timed() for _ in range(_PEAK_TRIES)) / 1e9


@functools.cache
def _cached_peak(device: torch.device, dtype: torch.dtype, batch: int, threads: int) -> float:
    """Measure the peak quickly, and once. `threads` only keys the cache."""
    return peak_gflops(device, dtype, min(batch, 8), repeats=4)
