"""The result of comparing two audits."""

from collections.abc import Iterator
from typing import Any

from advyolo.core.tables import Entry, Number, Table
from advyolo.results.measures import Interval
from advyolo.results.record import Lines, Record, Shown


class Change(Record):
    """How one figure of one target changed between two audits, on the `images` that both measured.

    `first` and `second` are the mAP. `real` is None where the runs differ in more than the detector, and `unpaired`
    then says in what. `sampled` says that those images are only some of the dataset's.
    """

    target: str
    attack: str
    eps: int
    images: int | None
    sampled: bool
    first: float | None
    second: float | None
    difference: float | None
    interval: Interval
    real: bool | None
    unpaired: str | None
    recall_difference: float | None
    recall_interval: Interval

    @property
    def is_real_in_words(self) -> str:
        """Whether the change of the mAP is real, as a table says it."""
        if self.unpaired:
            return f"unknown: other {self.unpaired}"
        return "yes" if self.real else "no"


class Comparison(Shown):
    """Two audits side by side. `differences` has each setting that differs, with its two values."""

    runs: list[str]
    differences: dict[str, list[Any]]
    changes: list[Change]
    max_drop: float | None
    missed: list[str]
    markdown: str = ""

    def tables(self) -> list[Table]:
        """Return the table of the settings that differ, and that of the figures."""
        settings = [[name, *(str(value)[:64] for value in values)] for name, values in self.differences.items()]
        header = ["target", "attack", "ε", "images", *self.runs, "change", "real?", "change of recall"]
        note = "A change is real when images and attacker are the same, and its paired 95% interval leaves out 0."
        return [
            Table("Settings that differ", ["setting", *self.runs], settings),
            Table("mAP in two runs", header, [_row(change) for change in self.changes], note),
        ]

    def gate_lines(self) -> Iterator[str]:
        """Yield why `--max-drop` was missed, or that it passed."""
        for reason in self.missed:
            yield f"Threshold missed: {reason}."
        if self.max_drop is not None and not self.missed:
            paired = sum(not change.unpaired for change in self.changes)
            yield (
                f"Gate passed: {paired} of {len(self.changes)} figures could be compared, and none really fell by "
                f"more than {self.max_drop}."
            )

    def lines(self) -> Lines:
        """Yield the tables, and then the gate."""
        yield from self.tables()
        yield from self.gate_lines()


def _row(change: Change) -> list[Entry]:
    """Lay one change out as a row."""
    return [
        change.target,
        change.attack,
        change.eps,
        Number(change.images, ",.0f"),
        Number(change.first),
        Number(change.second),
        Number(change.difference, interval=change.interval),
        change.is_real_in_words,
        Number(change.recall_difference, interval=change.recall_interval),
    ]
