"""An audit's results: what it measured, and the records in which the judge puts what follows from that."""

from collections.abc import Mapping, Sequence
from typing import Any

from advyolo.metrics.rates import Difference
from advyolo.results import audit_tables
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import CellRecord, DatasetRecord, Interval, ModelRecord, Run, ScoreRecord
from advyolo.results.record import Lines, Record
from advyolo.results.scorecard import Scorecard
from advyolo.results.weather import ConditionRecord, Tolerance, WeatherVerdict


class AttackCell(CellRecord):
    """One attack at one ε, on each target that was scored under it.

    `full_effort` says for each target whether it was its attacker's own attack, with at least a quick audit's work.
    """

    full_effort: Mapping[str, bool] = {}

    def knowledge_of(self, target: str) -> Knowledge:
        """Return what its attacker knew of a target."""
        return Knowledge(self.knows[target])


class Combination(Record):
    """One target's score when each image gets whichever attack does it most harm, `by` its "map" or its "objects".

    `cells` has the ids of the attacks to choose from: all that an attacker who `knows` that much can use within `eps`.
    """

    id: str
    target: str
    knows: str
    eps: int
    by: str
    cells: list[str]
    white_box: bool
    score: ScoreRecord


class Check(Record):
    """One check on the audit itself. `passed` is None where it could not run, and `note` then says why.

    `by_target` has its outcome for each target, since one target's trouble casts no doubt on another.
    """

    name: str
    passed: bool | None
    findings: list[str]
    note: str = ""
    by_target: Mapping[str, bool | None] = {}

    def outcome_for(self, target: str) -> bool | None:
        """Return whether it passed for one target, or None if it was not run."""
        return self.by_target.get(target, self.passed)


class Threat(Record):
    """The worst that one attacker does to one target within `eps`, measured on so many `images`.

    The mAP is that of `attack`. The objects are counted under whichever attack hides most: of `objects`, the target
    finds `found_clean` on the clean images and `found` under attack, so that the share `hidden` is lost.
    """

    target: str
    knows: str
    eps: int
    attack: str
    images: int
    map: float | None
    map_interval: Interval
    asr: float | None
    asr_interval: Interval
    objects: int
    found_clean: int
    found: int
    hidden: float | None
    hidden_interval: Interval
    recall: float | None
    recall_interval: Interval
    false_alarms_per_image: float | None
    false_alarms_per_image_interval: Interval


class Point(Threat):
    """A point on a worst case's curve, beside what mere noise does within the same ε."""

    white_box: bool
    noise_asr: float | None
    beyond_noise: Difference


class WorstCase(Record):
    """The worst case against the strongest attacker that was tried, who `knows` that much; None if only noise was.

    The mAP is over half at the first ε of `halving_bracket`, and not at the second, which is None if it never fell.
    """

    knows: str | None
    curve: list[Point]
    halving_eps: int | None
    halving_bracket: list[int | None]


class Verdict(Record):
    """One target's verdict on attacks, in plain words. `next` is a command, and `why` says what it is for."""

    fate: str
    headline: str
    loss: str
    details: list[str]
    untested: list[str]
    defence: str | None
    next: str
    why: str


class Invocation(Record):
    """The words of the command, from which the next is made. `targets` has the file of each that can be hardened."""

    audit: list[str]
    targets: dict[str, str]


class AuditResult(Run):
    """All that an audit found, as results.json holds it. `docs/files.md` describes each key."""

    settings: dict[str, Any]
    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    sources: list[str]
    headline_eps: int
    clean: dict[str, ScoreRecord]
    # For each target, its clean score on each number of images that a measurement rests on.
    clean_on: Mapping[str, dict[str, ScoreRecord]] = {}
    attacks: list[AttackCell]
    white_box: list[AttackCell]
    adaptive: list[AttackCell]
    searches: Sequence[AttackCell] = ()
    combinations: Sequence[Combination] = ()
    conditions: Sequence[ConditionRecord] = ()
    limit_searches: Sequence[ConditionRecord] = ()
    checks: list[Check]
    seconds_per_image: Mapping[str, float | None] = {}
    wrapped: Mapping[str, str] = {}  # for a target with --wraps, how it shows images to the network inside
    untested: Mapping[str, dict[str, str]] = {}  # for each target, why each attacker was not tested, in words
    obstacles: Mapping[str, dict[str, str]] = {}  # the same, as an `Obstacle`
    pending: Sequence[str] = ()  # the stages that are still to run
    cut_short: Sequence[str] = ()  # those for which --minutes left no time
    superseded: bool = False  # a later run began in the same folder, and has not finished
    written_by: str | None = None  # the earlier release that wrote it, if today's rules have judged it again
    invocation: Invocation | None = None
    # The judge adds the rest.
    comparisons: Sequence[dict[str, Any]] = ()
    threats: Sequence[Threat] = ()
    worst_case: Mapping[str, WorstCase] = {}
    tolerance: Mapping[str, Tolerance] = {}
    weather: Mapping[str, WeatherVerdict] = {}
    scorecard: Scorecard | None = None
    gate: str | None = None
    missed: Sequence[str] = ()
    verdicts: Mapping[str, Verdict] = {}
    verdict: Sequence[str] = ()

    @property
    def cells(self) -> list[AttackCell]:
        """Every attack that was run."""
        return [*self.attacks, *self.white_box, *self.adaptive, *self.searches]

    @property
    def knows(self) -> Knowledge:
        """What the attacker knows whom the verdict and the thresholds face."""
        return Knowledge(self.settings["knows"])

    @property
    def is_finished(self) -> bool:
        """Whether every stage has run to its end."""
        return not (self.pending or self.cut_short)

    @property
    def findings(self) -> list[str]:
        """All that the checks found wrong."""
        return [finding for check in self.checks for finding in check.findings]

    def lines(self) -> Lines:
        """Yield the text and the tables for a terminal."""
        yield from audit_tables.terminal_lines(self)
        yield f"\nReport: {self._folder / 'report.html'}"
