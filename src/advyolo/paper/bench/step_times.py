"""The time of one attack step on one image: ours, the references', and what the machine's peak rate would allow."""

import math
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch

from advyolo.attacks.loop import LinkedSource, batch_shape, perturb
from advyolo.attacks.presets import PAPER, preset
from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import InputError
from advyolo.core.pixels import canvas, fitted, letterboxed, margins, resize, size_of
from advyolo.core.progress import track
from advyolo.core.runtime import lane_count
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.framing import Framing
from advyolo.detectors.base import as_batch
from advyolo.detectors.handles import Model
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.engine.compute.timing import peak_gflops
from advyolo.engine.compute.workers import Place, Work, Workers
from advyolo.networks.building import Network
from advyolo.networks.size import size_of_network
from advyolo.paper.bench.references import Reference, plain_loop, toolbox_pgd
from advyolo.results.bench_result import StepTimes

_ROUNDS = 3
_STEPS = 4
_REFERENCE_BATCH = 8
Frame = tuple[Array, Boxes]


def time_steps(source: Model, network: Network, dataset: Dataset, workers: Workers) -> StepTimes:
    """The contenders take turns on the same images, and each one's median round counts."""
    device = workers.device
    detector = source.load(workers.device)
    if not isinstance(detector, YoloDetector) or detector.runner.stretches:
        raise InputError(f"{source.where}: steps are timed on YOLO and AdvYOLO sources only")
    link = source.link(dataset.names, device)
    side = canvas((detector.imgsz, 1), 32)[0]
    batch = workers.batch((side, side))
    count = max(8, 2 * batch * lane_count(device))
    frames = []
    for sample in (dataset.samples[index * len(dataset) // count] for index in range(count)):
        size = fitted(sample.image.size, detector.imgsz)
        frames.append(
            (resize(Framing(side).pixels(sample), size), sample.boxes.objects.resized(sample.image.size, size))
        )
    member = LinkedSource(detector.source(workers.dtype), link)
    contenders = {name: partial(_ours, preset(name, 8, _STEPS), member, frames, workers) for name in ("i-fgsm", PAPER)}
    network = network.to(device)
    squares = [_squared(pixels, objects.relabelled(link.from_data), side) for pixels, objects in frames]
    for name, reference in (("plain", plain_loop(network)), ("art", toolbox_pgd(network, side, device))):
        if reference:
            contenders[name] = partial(_theirs, reference, squares, min(batch, _REFERENCE_BATCH), device)
    rounds = [
        {name: _timed(run) / count / _STEPS for name, run in contenders.items()}
        for _ in track(range(_ROUNDS), "timing steps", _ROUNDS)
    ]
    seconds = {name: median(timing[name] for timing in rounds) for name in contenders}
    area = sum(math.prod(batch_shape([member], size_of(pixels))) for pixels, _ in frames) / count / side**2
    # Backward to the input costs as much as forward. Only the paper's loss runs the whole network everywhere.
    rate = 2 * size_of_network(network, side)["gflops"] * area / seconds[PAPER]
    peak = peak_gflops(device, workers.dtype, workers.batch((640, 640)))
    speedup = {name: seconds[name] / seconds["i-fgsm"] if name in seconds else None for name in ("plain", "art")}
    return StepTimes(seconds=seconds, speedup=speedup, gflops=rate, peak_gflops=peak, share_of_peak=rate / peak)


def _timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def _ours(attack: Any, member: LinkedSource, frames: list[Frame], workers: Workers) -> None:
    def job(batch: list[Frame], _: Place) -> list[Any]:
        return perturb(attack, [member], [pixels for pixels, _ in batch], [objects for _, objects in batch])

    workers.run(attack.name, [Work(job, frames, lambda frame: batch_shape([member], size_of(frame[0])))])


def _theirs(reference: Reference, frames: list[Frame], batch: int, device: torch.device) -> None:
    for start in range(0, len(frames), batch):
        images, objects = zip(*frames[start : start + batch], strict=True)
        reference(as_batch(images, device).contiguous() / 255, objects, _STEPS)


def _squared(pixels: Array, objects: Boxes, side: int) -> Frame:
    left, _, top, _ = margins(size_of(pixels), (side, side))
    return letterboxed(pixels, size_of(pixels), (side, side)), objects.shifted(left, top)
