"""The time of one attack step on one image: ours, the references', and what the machine's peak rate would allow."""

import math
import time
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

import torch

from advyolo.attacks.loop import LinkedSource, batch_shape, perturb
from advyolo.attacks.parts import Attack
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
from advyolo.paper.bench.references import GREY_LEVELS, Reference, plain_loop, toolbox_pgd
from advyolo.results.bench_result import StepTimes

_ROUNDS = 3
_STEPS = 4
_MIN_IMAGES = 8
_MAX_REFERENCE_BATCH = 8
_STRIDE = 32  # a YOLO's input is a multiple of this


class _Image(NamedTuple):
    """An image's pixels, and its objects in those pixels."""

    pixels: Array
    objects: Boxes


def time_steps(source: Model, network: Network, dataset: Dataset, workers: Workers) -> StepTimes:
    """Time a step of our `i-fgsm`, of the paper's attack and of each reference loop, on the same images.

    `network` is the source's own, loaded apart for the references, which run it as plain PyTorch.
    """
    device = workers.device
    detector = source.load(device)
    if not isinstance(detector, YoloDetector) or detector.runner.stretches:
        raise InputError(f"{source.where}: steps are timed on YOLO and AdvYOLO sources only")
    link = source.link(dataset.names, device)
    linked = LinkedSource(detector.source(workers.dtype), link)
    network = network.to(device)
    side = canvas((detector.imgsz, 1), _STRIDE)[0]
    batch = workers.batch((side, side))
    count = max(_MIN_IMAGES, 2 * batch * lane_count(device))  # two batches for every lane
    images = _spread_images(dataset, count, detector.imgsz, side)
    squares = [_squared(_Image(pixels, objects.relabelled(link.from_data)), side) for pixels, objects in images]

    loops = {}
    for name in ("i-fgsm", PAPER):
        loops[name] = partial(_run_ours, preset(name, GREY_LEVELS, _STEPS), linked, images, workers)
    references = {"plain": plain_loop(network), "art": toolbox_pgd(network, side, device)}
    for name, reference in references.items():
        if reference:
            loops[name] = partial(_run_reference, reference, squares, min(batch, _MAX_REFERENCE_BATCH), device)
    seconds = {name: total / (count * _STEPS) for name, total in _median_seconds(loops).items()}
    speedup = {name: seconds[name] / seconds["i-fgsm"] if name in seconds else None for name in references}

    # The rate is that of the paper's attack, since only its loss runs the whole network everywhere.
    rate = _gflops_of_a_step(network, linked, images, side) / seconds[PAPER]
    peak = peak_gflops(device, workers.dtype, workers.batch((640, 640)))
    return StepTimes(seconds=seconds, speedup=speedup, gflops=rate, peak_gflops=peak, share_of_peak=rate / peak)


def _spread_images(dataset: Dataset, count: int, imgsz: int, side: int) -> list[_Image]:
    """Read so many images, spread evenly over the dataset, and resize each to a long side of `imgsz`."""
    images = []
    for index in range(count):
        sample = dataset.samples[index * len(dataset) // count]
        size = fitted(sample.image.size, imgsz)
        pixels = resize(Framing(side).pixels(sample), size)
        images.append(_Image(pixels, sample.boxes.objects.resized(sample.image.size, size)))
    return images


def _squared(image: _Image, side: int) -> _Image:
    """Pad an image to a square, and move its objects with it."""
    size = size_of(image.pixels)
    left, _, top, _ = margins(size, (side, side))
    return _Image(letterboxed(image.pixels, size, (side, side)), image.objects.shifted(left, top))


def _median_seconds(loops: dict[str, partial[None]]) -> dict[str, float]:
    """Give each loop's median time over some rounds. They take turns, so that a busy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in loops}
    for _ in track(range(_ROUNDS), "timing steps", _ROUNDS):
        for name, loop in loops.items():
            started = time.perf_counter()
            loop()
            times[name].append(time.perf_counter() - started)
    return {name: median(seconds) for name, seconds in times.items()}


def _gflops_of_a_step(network: Network, source: LinkedSource, images: list[_Image], side: int) -> float:
    """Count the GFLOPs of one step on the average image, which our loop pads to less than a whole square."""
    mean_pixels = fmean(math.prod(batch_shape([source], size_of(image.pixels))) for image in images)
    forward = size_of_network(network, side)["gflops"] * mean_pixels / side**2
    return 2 * forward  # the backward pass to the input costs as much again


def _run_ours(attack: Attack, source: LinkedSource, images: list[_Image], workers: Workers) -> None:
    """Attack all the images as a real run would: in batches of one shape, on every lane."""

    def attack_batch(batch: list[_Image], _: Place) -> list[Any]:
        return perturb(attack, [source], [image.pixels for image in batch], [image.objects for image in batch])

    def shape(image: _Image) -> tuple[int, int]:
        return batch_shape([source], size_of(image.pixels))

    workers.run(attack.name, [Work(attack_batch, images, shape)])


def _run_reference(reference: Reference, images: list[_Image], batch: int, device: torch.device) -> None:
    """Attack all the images with a reference loop, one batch after another."""
    for start in range(0, len(images), batch):
        pixels, objects = zip(*images[start : start + batch], strict=True)
        reference(as_batch(pixels, device).contiguous() / 255, objects, _STEPS)
