"""What the workers are given: a job over items, and the batches that it is cut into."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from advyolo.core.boxes import Size

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Place:
    """Where one batch runs. It is one of `peers` batches that share the machine, and may use `lanes` threads."""

    device: torch.device
    peers: int = 1
    lanes: int = 1

    def each(self, work: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
        """Map the host's part of a batch, such as decoding. Beside a GPU, all the cores are free for it."""
        if self.device.type == "cpu":
            return list(map(work, *arguments))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(work, *arguments))


Job = Callable[[list[T], Place], list[R]]


class Batch(NamedTuple):
    """Items of one `shape`, from the work at position `work` in the queue."""

    work: int
    items: list[Any]
    shape: Size | None
    kind: Hashable

    @property
    def is_alone(self) -> bool:
        """Whether it needs the whole machine, as a scene does."""
        return self.shape is None


@dataclass(frozen=True)
class Work(Generic[T, R]):
    """A job over items. The job may run in another process; `keep` takes each item's result in the caller's thread.

    Items share a batch only if they have one `shape` and one `group`. An item without a shape, such as a scene, is a
    batch of its own. Works of one `kind` need like memory for a pixel.
    """

    job: Job[T, R]
    items: Sequence[T]
    shape: Callable[[T], Size | None] = lambda _: None
    keep: Callable[[R], object] = lambda _: None
    is_done: Callable[[T], bool] = lambda _: False
    kind: Hashable = None
    group: Callable[[T], Hashable] = lambda _: None

    def batches(self, position: int, batch_size: Callable[[Size], int]) -> Iterator[Batch]:
        """Cut the items into batches. Finished ones keep their places, so a resumed run rounds as a whole one does."""
        alike = defaultdict(list)
        for item in self.items:
            alike[self.group(item), self.shape(item)].append(item)
        for (_, shape), items in alike.items():
            count = batch_size(shape) if shape else 1
            for start in range(0, len(items), count):
                yield Batch(position, items[start : start + count], shape, self.kind)
