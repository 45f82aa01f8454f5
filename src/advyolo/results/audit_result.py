"""An audit's results, and its one worst case."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from advyolo.core.tables import Entry, Number, Table
from advyolo.metrics.rates import Difference
from advyolo.results import audit_tables
from advyolo.results.measures import CellRecord, DatasetRecord, Interval, ModelRecord, Run, ScoreRecord, accuracy_table
from advyolo.results.record import Lines, Record
from advyolo.results.summaries import Trained
from advyolo.results.tolerance import ConditionRecord, Tolerance, condition_table

RUNGS = ("data", "base", "weights")  # what an attacker knows; each can do all that those before can


class Check(Record):
    """`passed` is None where it could not run, and `note` then says why."""

    name: str
    passed: bool | None
    findings: list[str]
    note: str = ""


class Threat(Record):
    """The worst that one attacker does to one target within `eps`."""

    target: str
    knows: str
    eps: int
    attack: str
    map: float | None
    map_interval: Interval
    asr: float | None
    asr_interval: Interval


class Point(Threat):
    white_box: bool
    noise_asr: float | None
    beyond_noise: Difference


class WorstCase(Record):
    """Against the strongest attacker that was faced, who `knows` that much; None if only noise was.

    The mAP is over half at the first ε of `halving_bracket`, and not at the second, which is None if it never fell.
    """

    knows: str | None
    curve: list[Point]
    halving_eps: int | None
    halving_bracket: list[int | None]


class Verdict(Record):
    """In plain words. `next` is a command, and `why` what it is for."""

    fate: str
    headline: str
    loss: str
    details: list[str]
    untested: list[str]
    defence: str | None
    next: str
    why: str


class Invocation(Record):
    """The words of the command, as far as the advice needs them. `targets` has those that can be hardened."""

    audit: list[str]
    data: list[str]
    targets: dict[str, str]


class AuditResult(Run):
    """`pending` lists the stages that have not run. `searches` are cells at other budgets than those asked for."""

    settings: dict[str, Any]
    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    sources: list[str]
    headline_eps: int
    clean: dict[str, ScoreRecord]
    attacks: list[CellRecord]
    white_box: list[CellRecord]
    adaptive: list[CellRecord]
    comparisons: list[dict[str, Any]]
    checks: list[Check]
    searches: Sequence[CellRecord] = ()
    conditions: Sequence[ConditionRecord] = ()
    pending: Sequence[str] = ()
    invocation: Invocation | None = None
    # For each target, why each rung was not measured, if it was not.
    untested: Mapping[str, dict[str, str]] = {}
    # `assess` adds the rest.
    threats: Sequence[Threat] = ()
    worst_case: Mapping[str, WorstCase] = {}
    tolerance: Mapping[str, Tolerance] = {}
    gate: str | None = None
    missed: Sequence[str] = ()
    verdicts: Mapping[str, Verdict] = {}
    verdict: Sequence[str] = ()

    @property
    def cells(self) -> list[CellRecord]:
        return [*self.attacks, *self.white_box, *self.adaptive, *self.searches]

    @property
    def knows(self) -> str:
        """The attacker whom the headline and the thresholds face."""
        return self.settings.get("knows", RUNGS[-1])

    @property
    def findings(self) -> list[str]:
        return [finding for check in self.checks for finding in check.findings]

    def worst(self, target: str, eps: int | None = None) -> CellRecord:
        """The cell behind a target's worst case, by default at the headline budget."""
        return worst_cell(self.cells, target, self.knows, self.headline_eps if eps is None else eps)

    def condition_tables(self) -> list[Table]:
        return [condition_table(self.conditions, target, summary) for target, summary in self.tolerance.items()]

    def lines(self) -> Lines:
        yield from (accuracy_table(self.clean), audit_tables.threat_table(self), audit_tables.attack_table(self))
        yield from self.condition_tables()
        for index, line in enumerate(self.verdict):
            yield "\n" * (index <= len(self.clean)) + line
        yield f"\nReport: {self._folder / 'report.html'}"


def worst_cell(cells: Sequence[CellRecord], target: str, knows: str, eps: int) -> CellRecord:
    """The worst case: whatever an attacker can do with less knowledge, or within a smaller ε, counts too."""
    allowed = RUNGS[: RUNGS.index(knows) + 1]
    within = [cell for cell in cells if target in cell.scores and cell.rung(target) in allowed and cell.eps <= eps]
    return min(within, key=lambda cell: (cell.scores[target].map or 0, cell.control, -cell.eps))


class Hardened(Trained):
    eps: float
    before: dict[str, float | None]
    after: dict[str, float | None]
    audit: str
    checks: list[Check]

    def lines(self) -> Lines:
        yield from super().lines()
        rows: list[list[Entry]] = [[when, *map(Number, self[when].values())] for when in ("before", "after")]
        yield Table(
            f"mAP at ε = {self.eps:g}",
            ["", "clean", "worst transfer attack", "white-box", "mean under conditions"],
            rows,
        )
        yield from (f"Check failed: {finding}" for check in self.checks for finding in check.findings)
        yield f"\nReport: {Path(self.audit, 'report.html')}"
