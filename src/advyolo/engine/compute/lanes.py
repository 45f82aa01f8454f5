"""Sharing one machine among batches: a lane for each, and smaller batches where a GPU's memory runs out."""

import math
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from advyolo.core.errors import InputError
from advyolo.engine.compute.batches import Batch, Job, Place

R = TypeVar("R")


@dataclass
class _Room:
    """What is known of the memory for one kind of work: the most `pixels` that fitted, and whether it ever ran out."""

    pixels: int = 0
    ran_out: bool = False


class Lanes:
    """The lanes of one machine. Each batch takes one, as does a training that runs beside them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._free = threading.Semaphore(count)
        self._gathering = threading.Lock()
        self._rooms: dict[Hashable, _Room] = defaultdict(_Room)

    @contextmanager
    def one(self) -> Iterator[None]:
        """Hold a lane for the block, after waiting for whoever is gathering them all."""
        with self._gathering:
            self._free.acquire()
        try:
            yield
        finally:
            self._free.release()

    @contextmanager
    def _all(self) -> Iterator[None]:
        """Hold every lane for the block, so that nothing else uses memory."""
        with self._gathering, ExitStack() as held:
            for _ in range(self._count):
                held.enter_context(self._free)
            yield

    def run(self, job: Job[Any, R], batch: Batch, place: Place) -> list[R]:
        """Run a job on a batch, in as many pieces as the memory demands."""
        room = self._rooms[batch.kind, batch.is_alone]
        pixels_each = math.prod(batch.shape or (1,))
        results: list[R] = []
        waiting = batch.items
        while waiting:
            count, piece = self._run_piece(job, waiting, pixels_each, room, place)
            results += piece
            waiting = waiting[count:]
        return results

    def _run_piece(
        self, job: Job[Any, R], items: list[Any], pixels_each: int, room: _Room, place: Place
    ) -> tuple[int, list[R]]:
        """Run the job on as many of the first items as fit, and give their number with their results.

        Once memory has run out, the lanes share what is known to fit. Items that are too large for that run alone.
        """
        sharers = place.peers * place.lanes
        count = len(items)
        if room.ran_out:
            count = min(count, room.pixels // (sharers * pixels_each))
        if count and sharers > 1:
            with suppress(torch.OutOfMemoryError), self.one():
                results = job(items[:count], place)
                room.pixels = max(room.pixels, count * pixels_each)
                return count, results
            room.ran_out = True
        # Another lane may have held the memory, so only a failure alone says that the items are too many.
        with self.one() if sharers == 1 else self._all():
            return _run_halving(job, items[: max(count, 1)], pixels_each, room, Place(place.device))


def _run_halving(
    job: Job[Any, R], items: list[Any], pixels_each: int, room: _Room, place: Place
) -> tuple[int, list[R]]:
    """Halve the items until they fit in memory, note that in `room`, and give their number with their results."""
    count = len(items)
    while count:
        with suppress(torch.OutOfMemoryError):
            results = job(items[:count], place)
            room.pixels = max(room.pixels, count * pixels_each)
            return count, results
        count //= 2
        room.pixels = count * pixels_each
        room.ran_out = True
    raise InputError(
        f"{place.device}: has too little free memory for one image; free some, or try a smaller --imgsz, --tile "
        "or --device cpu"
    )
