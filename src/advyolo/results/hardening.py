"""The result of `advyolo harden`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from advyolo.core.tables import Entry, Number, Table
from advyolo.metrics.rates import Difference
from advyolo.results.audit_result import Check
from advyolo.results.record import Lines, Record, Shown


class BeforeAndAfter(Record):
    """One figure of the original and of the hardened detector. The `difference` is paired, on the same images."""

    before: float | None
    after: float | None
    difference: Difference

    def cells(self, style: str) -> list[Entry]:
        """Give the four columns of a table, with numbers in this format."""
        change = self.difference["difference"]
        interval = Number(change, style, self.difference["interval"]).spread
        return [Number(self.before, style), Number(self.after, style), Number(change, style), interval]


class Comparison(Record):
    """The original and the hardened detector under one change of the images, or on average under several.

    Its figures are on the `images` that all of these measurements share, as is the original's `clean_map`.
    """

    label: str
    images: int
    clean_map: float | None
    map: BeforeAndAfter
    recall: BeforeAndAfter
    false_alarms_per_image: BeforeAndAfter


class HeldOutRecord(Record):
    """How the result was chosen, on so many `images` that were held out of the training split.

    `before` and `after` have the mAP there: "clean", and under "weather" or "attacks". `unblended_map` is the clean
    one as training left it, and `shares` says which snapshots the result is a blend of. If nothing helped, there is no
    `after`, and there are no `shares`. `collapses` counts the times that the training's attack stopped working.
    """

    images: int
    collapses: int
    unblended_map: float
    before: dict[str, float]
    after: Mapping[str, float] = {}
    shares: Mapping[str, float] = {}


class Hardened(Shown):
    """A hardened checkpoint, and how it compares with its original. `docs/hardening.md` describes each key."""

    out: str | None
    seconds: float
    epochs: float
    steps: int
    against: str
    eps: float | None
    max_clean_drop: float
    held_out: HeldOutRecord
    worked: bool | None
    verdict: str
    advice: str
    missed: Sequence[str] = ()
    audit: str | None = None
    comparisons: Mapping[str, Comparison] = {}
    before: Mapping[str, float | None] = {}
    after: Mapping[str, float | None] = {}
    checks: Sequence[Check] = ()

    def lines(self) -> Lines:
        """Say what was written, show the figures before and after, and end with whether it worked."""
        effort = f"{self.epochs:.1f} epochs in {self.seconds:.0f} s"
        yield f"Wrote {self.out} after {effort}." if self.out else f"Trained for {effort}."
        if self.held_out.shares:
            yield self._how_it_was_chosen()
        if self.comparisons:
            yield self._table("map", "mAP", ".3f")
            yield self._table("recall", "Recall", ".1%")
            yield self._table("false_alarms_per_image", "False alarms for an image", ".2f")
        for check in self.checks:
            for finding in check.findings:
                yield f"Check failed: {finding}"
        yield f"\n{self.verdict}"
        if self.advice:
            yield self.advice
        if self.audit:
            yield f"\nReport: {Path(self.audit, 'report.html')}"

    def _how_it_was_chosen(self) -> str:
        """Say in a sentence which blend was chosen, and what it gave on the held-out images."""
        held_out = self.held_out
        blend = " and ".join(f"{share:.0%} {name}" for name, share in held_out.shares.items())
        figures = ", ".join(
            f"{name} {held_out.before[name]:.3f} → {after:.3f}" for name, after in held_out.after.items()
        )
        return (
            f"Its weights are {blend}, as chosen by the mAP on {held_out.images} held-out training images: {figures}."
        )

    def _table(self, figure: str, title: str, style: str) -> Table:
        """Tabulate one figure under every change."""
        rows: list[list[Entry]] = [
            [row.label, row.images, *row[figure].cells(style)] for row in self.comparisons.values()
        ]
        return Table(title, ["", "images", "before", "after", "change", "its 95% interval"], rows)
