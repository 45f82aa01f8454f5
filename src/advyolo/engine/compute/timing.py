"""Roughly how long work takes on this machine."""

import functools
import math
import time
from dataclasses import dataclass

import torch
from torch.nn.functional import conv2d

from advyolo.core.runtime import in_lanes, lane_count
from advyolo.detectors.handles import Model
from advyolo.engine.compute.workers import Workers
from advyolo.networks import building, checkpoints
from advyolo.training.job import Training

SCORING, _TRAINING = 1.0, 3.2  # the cost of other work on the same pixels, in attack steps
_SHARE_OF_PEAK = 0.5  # that an attack step reaches
_GFLOPS_PER_MILLION_WEIGHTS = 2.7  # at 640 px, as the YOLO family has
_USUAL_WEIGHTS = 1e7
_LEAST_GFLOPS = 6  # below this, a step's time no longer falls with its convolutions


@dataclass(frozen=True)
class Pace:
    workers: Workers

    def step(self, gflops: float, pixels: float) -> float:
        """Seconds for one attack step on so many pixels, of a network with `gflops` at 640 px."""
        rate = _peak(self.workers.device, self.workers.dtype, self.workers.batch((640, 640)), torch.get_num_threads())
        return 2 * max(gflops, _LEAST_GFLOPS * bool(gflops)) * pixels / 640**2 / (_SHARE_OF_PEAK * rate)

    def training(self, training: Training) -> float:
        """Nothing, if it is in the cache."""
        budget = training.recipe.budget
        epoch = self.step(gflops_of(training.model, self.workers), training.epoch_pixels)
        seconds = min((budget.epochs or math.inf) * _TRAINING * epoch, 60 * (budget.minutes or math.inf))
        return 0 if training.cached_path.exists() else seconds


def gflops_of(model: Model | str | checkpoints.Stored, workers: Workers) -> float:
    """From its weights alone. A model may be given by name."""
    weights = (model.load(workers.device).parameters or _USUAL_WEIGHTS) if isinstance(model, Model) else _weights(model)
    return _GFLOPS_PER_MILLION_WEIGHTS * weights / 1e6


def _weights(model: str | checkpoints.Stored) -> int:
    return _named_weights(model) if isinstance(model, str) else _count(checkpoints.load(model).network)


@functools.cache
def _named_weights(name: str) -> int:
    return _count(building.build(name, ["object"]))


def _count(network: building.Network) -> int:
    return sum(weight.numel() for weight in network.parameters())


def peak_gflops(device: torch.device, dtype: torch.dtype, batch: int, repeats: int = 20) -> float:
    """The rate of a wide 3×3 convolution, on every lane at once."""
    channels = 256
    side = 40
    lanes = lane_count(device)
    shapes = (batch, channels, side, side), (channels, channels, 3, 3)
    x, weight = (torch.ones(shape).to(device, dtype, memory_format=torch.channels_last) for shape in shapes)

    def convolve(_: int) -> float:
        return [conv2d(x, weight, padding=1) for _ in range(repeats)][-1][0, 0, 0, 0].item()

    def timed() -> float:
        started = time.perf_counter()
        list(in_lanes(convolve, range(lanes), lanes))
        return time.perf_counter() - started

    return 2 * weight.numel() * side**2 * batch * repeats * lanes / min(timed() for _ in range(3)) / 1e9


@functools.cache
def _peak(device: torch.device, dtype: torch.dtype, batch: int, threads: int) -> float:
    return peak_gflops(device, dtype, min(batch, 8), repeats=4)
