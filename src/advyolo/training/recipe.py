"""How to train and for how long, as plain data."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

from advyolo.core.errors import require
from advyolo.training.muon import Optimisers

_REFERENCE_IMGSZ = 640
_DECAY_SHARE = 0.7  # the last part of the budget, over which the learning rate falls to 0


@dataclass
class Effort:
    """How much training has been done. `steps` includes the `skipped` ones, which were not finite."""

    steps: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    skipped: int = 0

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever comes first. An epoch is as many pixels of crops as the training images hold."""

    epochs: float | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.epochs, self.minutes) if limit is not None]
        require(limits and all(0 < limit < math.inf for limit in limits), "epochs and minutes must be above 0")

    @classmethod
    def given(cls, epochs: float | None, minutes: float | None, default_minutes: float) -> "Budget":
        """Make the budget that a user asked for, or the default one if they gave neither limit."""
        return cls(minutes=default_minutes) if epochs is None and minutes is None else cls(epochs, minutes)

    def part(self, share: float) -> "Budget":
        """Give this share of the budget."""
        return Budget(self.epochs and share * self.epochs, self.minutes and share * self.minutes)

    def spent(self, effort: Effort) -> float:
        """Give the share of the budget that this effort has used."""
        of_epochs = effort.epochs / (self.epochs or math.inf)
        of_minutes = effort.seconds / 60 / (self.minutes or math.inf)
        return max(of_epochs, of_minutes)


class Stage(NamedTuple):
    """Until this share of the budget, batches hold `batch` crops whose `side` is meant for an input size of 640."""

    until: float
    side: int
    batch: int


@dataclass(frozen=True)
class Recipe:
    """The settings of a training. The defaults suit a network that starts at random.

    `batch` overrides that of every stage. With `frozen_norms`, BatchNorm keeps its statistics, and uses them. On a
    CPU, a batch is learnt in this many `shards`, side by side. A `reproducible` training gives the same file on any
    number of cores: each operation keeps to one thread, and the checkpoint does not record the time taken.
    """

    budget: Budget
    imgsz: int = _REFERENCE_IMGSZ
    seed: int = 0
    batch: int | None = None
    stages: tuple[Stage, ...] = (Stage(0.35, 192, 16), Stage(0.85, 256, 12), Stage(1, 448, 6))
    warm_up_steps: int = 60
    optimisers: Optimisers = Optimisers()  # noqa: RUF009 (frozen)
    frozen_norms: bool = False
    shards: int = 1
    reproducible: bool = False

    def __post_init__(self) -> None:
        require(32 <= self.imgsz <= 8192, f"--imgsz should be from 32 to 8192, not {self.imgsz}")
        require(self.seed >= 0, "--seed must not be negative")
        require(self.batch is None or self.batch > 1, "--batch must be at least 2 in training")

    def stage(self, spent: float) -> Stage:
        """Give the stage at this share of the budget, with its crops scaled to the input size."""
        stage = next(stage for stage in self.stages if spent < stage.until)
        side = 32 * round(stage.side * self.imgsz / _REFERENCE_IMGSZ / 32)
        return Stage(stage.until, max(64, side), self.batch or stage.batch)

    def rate_factor(self, step: int, spent: float) -> float:
        """Give the share of the optimisers' rates for this step: it rises, holds, and then falls to 0."""
        return min((step + 1) / self.warm_up_steps, 1) * min((1 - spent) / _DECAY_SHARE, 1)


def fine_tuning(budget: Budget, imgsz: int, seed: int, batch: int | None) -> Recipe:
    """Give the recipe for going on from a trained detector, which keeps what that knows.

    Crops around objects have other statistics than whole images, so BatchNorm's are left as they are.
    """
    return Recipe(
        budget,
        imgsz,
        seed,
        batch,
        stages=(Stage(1, 320, 6),),
        warm_up_steps=60,
        optimisers=Optimisers(muon=0, adam=0.0001),
        frozen_norms=True,
        shards=2,
    )
