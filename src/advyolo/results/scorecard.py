"""The record of how several targets compare."""

from advyolo.results.measures import Interval
from advyolo.results.record import Record


class Standing(Record):
    """One target's figure in one respect."""

    value: float | None
    interval: Interval


class Gap(Record):
    """The figure of the target `first` minus that of `second`. It is `real` if chance does not explain it."""

    first: str
    second: str
    difference: float | None
    interval: Interval
    real: bool


class Aspect(Record):
    """One respect in which the targets are compared, on the `images` that they all share.

    `subject` is "clean", "weather", "time", or what an attacker knows, and `measure` is "map", "recall" or "seconds".
    `standings` has the targets that were measured, the leading one first. `best` is that one only if it is really
    ahead of every other; otherwise it is None, and `undecided` says why.
    """

    subject: str
    measure: str
    title: str
    images: int | None
    standings: dict[str, Standing]
    gaps: list[Gap]
    best: str | None
    undecided: str | None


class Scorecard(Record):
    """Several targets side by side. `summary` says in sentences which is best at what."""

    aspects: list[Aspect]
    summary: list[str]
