"""The device, its precision, and how to keep it busy."""

import functools
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any, TypeVar

import cv2
import torch

from advyolo.core.errors import InputError, first_line

T = TypeVar("T")
R = TypeVar("R")
MOST_LANES = 8
_lane = threading.local()


class unlocked_property(functools.cached_property[T]):
    """Python 3.11's `cached_property` has one lock for all instances, so lanes would take turns at forward passes."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()


def pick_device(name: str | None = None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=f"cuda:{name}" if name.isdigit() else name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name!r} cannot be used: {first_line(error)}") from error


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else device.type


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def lane_count(device: torch.device) -> int:
    """How many batches to work on at once: one a core on a CPU; two elsewhere, so that files overlap with compute."""
    return min(torch.get_num_threads(), MOST_LANES) if device.type == "cpu" else 2


def in_lanes(work: Callable[[T], R], items: Iterable[T], lanes: int) -> Iterator[R]:
    """Map `work` over `items` on threads that share out the cores, yielding each result as it is ready.

    Small networks gain far more from one image on each core than from all cores on one image.
    """
    if lanes == 1:
        yield from map(work, items)
        return
    waiting = iter(items)
    with lane_pool(lanes, max(1, torch.get_num_threads() // lanes)) as pool:
        running = {pool.submit(work, item) for item in islice(waiting, lanes)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:  # a lane goes on only once its result is recorded, so a kill loses one item a lane
                yield future.result()
                running |= {pool.submit(work, item) for item in islice(waiting, 1)}


@contextmanager
def lane_pool(lanes: int, threads_each: int) -> Iterator[ThreadPoolExecutor]:
    """Leaving the block abandons what is still running."""
    threads = torch.get_num_threads()
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(lanes, initializer=_enter_lane, initargs=(threads_each, abandoned))
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def stop_if_abandoned() -> None:
    """Long loops call this, since Ctrl-C and errors reach only the main thread, which then waits for its lanes."""
    if hasattr(_lane, "abandoned") and _lane.abandoned.is_set():
        raise CancelledError


def _enter_lane(threads: int, abandoned: threading.Event) -> None:
    _lane.abandoned = abandoned
    torch.get_num_threads()  # runs this thread's lazy set-up now, which would otherwise undo the next line
    torch.set_num_threads(threads)


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Shut out the caller's inference mode and autocast, and leave its random numbers and threads as they were."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # lanes already use every core
    try:
        gpu = torch.autocast("cuda", enabled=False) if torch.cuda.is_available() else nullcontext()
        with torch.inference_mode(False), torch.random.fork_rng([]), torch.autocast("cpu", enabled=False), gpu:
            yield
    finally:
        cv2.setNumThreads(threads)
