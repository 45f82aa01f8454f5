"""The device, its precision, and how to keep it busy.

A *lane* is a thread that works on one batch at a time, with its share of the cores.
"""

import functools
import platform
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

import cv2
import torch

from advyolo.core.errors import InputError, first_line, require

T = TypeVar("T")
R = TypeVar("R")
MAX_LANES = 8
_DEVICE_TYPES = ("cpu", "cuda")
# What stops the current thread's work: a value of `time.monotonic()`, and an event of each pool that it works for.
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


class OutOfTime(Exception):
    """The deadline has passed. What was finished before it is kept."""


class unlocked_property(functools.cached_property[T]):
    """A `cached_property` without Python 3.11's one lock for all instances, under which lanes would take turns."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()


def pick_device(name: str | None = None) -> torch.device:
    """Give the named device, or by default CUDA where there is one, once it has been seen to compute."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
        require(device.type in _DEVICE_TYPES, f"device {name!r} cannot be used: --device is cpu, cuda or cuda:N")
        # A card that is too old for this build of PyTorch fails only when it runs a kernel.
        probe = torch.ones(1, device=device) + 1
        probe.item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"device {name!r} cannot be used: {first_line(error)}; --device cpu does without it"
        ) from error
    return torch.device("cpu") if device.type == "cpu" else probe.device


def device_name(device: torch.device) -> str:
    """Name the hardware, as far as it decides how results are rounded."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return device.type


def fast_dtype(device: torch.device) -> torch.dtype:
    """Give bfloat16 where the hardware computes it natively, and otherwise float32, which emulation is slower than."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # The public checks also pass where bfloat16 is emulated.
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001
    return torch.bfloat16 if native else torch.float32


def lane_count(device: torch.device) -> int:
    """Say how many batches to work on at once: one a core on a CPU, and two on a GPU, so that it never waits."""
    return min(torch.get_num_threads(), MAX_LANES) if device.type == "cpu" else 2


def in_lanes(work: Callable[[T], R], items: Iterable[T], lanes: int) -> Iterator[R]:
    """Map `work` over `items` on threads that share out the cores, yielding each result as it is ready.

    Small networks gain far more from one image on each core than from all cores on one image.
    """

    def unless_stopped(item: T) -> R:
        stop_if_abandoned()
        return work(item)

    if lanes == 1:
        yield from map(unless_stopped, items)
        return
    waiting = iter(items)
    with lane_pool(lanes, max(1, torch.get_num_threads() // lanes)) as pool:
        running = {pool.submit(unless_stopped, item) for item in islice(waiting, lanes)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            # Results come before errors, and a lane goes on only once its result is taken, so little is ever lost.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield future.result()
                running |= {pool.submit(unless_stopped, item) for item in islice(waiting, 1)}


@contextmanager
def lane_pool(lanes: int, threads_each: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool of lanes, which keep the caller's deadline. Leaving the block abandons what is still running."""
    threads = torch.get_num_threads()
    abandoned = threading.Event()
    inherited = threads_each, (*_abandoned.get(), abandoned), _deadline.get()
    pool = ThreadPoolExecutor(lanes, initializer=_enter_lane, initargs=inherited)
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _enter_lane(threads: int, abandoned: tuple[threading.Event, ...], deadline: float | None) -> None:
    """Set up a new lane's thread."""
    _abandoned.set(abandoned)
    _deadline.set(deadline)
    torch.get_num_threads()  # runs this thread's lazy set-up now, which would otherwise undo the next line
    torch.set_num_threads(threads)


@contextmanager
def stopping_at(deadline: float | None) -> Iterator[None]:
    """Within the block, make `stop_if_abandoned` raise once `time.monotonic()` reaches the deadline."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def stop_if_abandoned() -> None:
    """Raise if this thread's work is no longer wanted, or if its deadline has passed.

    Long loops call this, since Ctrl-C and errors reach only the main thread, which then waits for its lanes.
    """
    if any(event.is_set() for event in _abandoned.get()):
        raise CancelledError
    deadline = _deadline.get()
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTime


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
