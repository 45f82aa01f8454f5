"""All that is known about one target, gathered from an audit's records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from advyolo.judge.measurement import AttackMeasurement, ConditionMeasurement, Measurement, Origin
from advyolo.results.audit_result import AttackCell, AuditResult, Combination
from advyolo.results.knowledge import Knowledge, Obstacle
from advyolo.results.measures import ScoreRecord
from advyolo.results.weather import ConditionRecord

COMBINED_NAME = "worst-by-image"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """One target's measurements, and what the audit was asked.

    `knows` is the attacker to be faced, within each of the `budgets`; there are none if attacks were left out.
    `limit_searches` are further levels of the `conditions`, tried only to find where the target stops working.
    `checks` has each check's outcome for this target: passed, failed, or None if it was not run.
    """

    target: str
    clean: Measurement
    attacks: Sequence[AttackMeasurement] = ()
    conditions: Sequence[ConditionMeasurement] = ()
    limit_searches: Sequence[ConditionMeasurement] = ()
    checks: Mapping[str, bool | None] = field(default_factory=dict)
    knows: Knowledge = Knowledge.WEIGHTS
    budgets: Sequence[int] = ()
    headline_eps: int = 0
    conditions_asked: int = 0
    finished: bool = True
    lacks_a_source: bool = False  # one of the faced attacker's sources could not be trained


@dataclass(frozen=True)
class Baselines:
    """One target's clean scores with and without its defence, by the number of images. It makes measurements."""

    target: str
    clean: Mapping[str, ScoreRecord]
    undefended: Mapping[str, ScoreRecord]

    def of_clean(self, score: ScoreRecord) -> Measurement:
        """Make the measurement of the clean images themselves."""
        return Measurement(id="clean", **self._beside(score))

    def of_cell(self, cell: AttackCell) -> AttackMeasurement:
        """Make the measurement of one attack."""
        return AttackMeasurement(
            id=cell.id,
            **self._beside(cell.scores[self.target]),
            name=cell.name,
            eps=cell.eps,
            knows=cell.knowledge_of(self.target),
            origin=_origin(cell),
            full_effort=cell.full_effort.get(self.target, False),
            white_box=self.target in cell.white_box,
            largest_change=cell.largest_change,
        )

    def of_combination(self, combination: Combination) -> AttackMeasurement:
        """Make the measurement of the worst attack on each image."""
        return AttackMeasurement(
            id=combination.id,
            **self._beside(combination.score),
            name=COMBINED_NAME,
            eps=combination.eps,
            knows=Knowledge(combination.knows),
            origin=Origin.COMBINED,
            white_box=combination.white_box,
        )

    def of_condition(self, record: ConditionRecord) -> ConditionMeasurement:
        """Make the measurement of one level of a condition."""
        own_id = record.ids.get(self.target, record.id)
        return ConditionMeasurement(id=own_id, **self._beside(record.scores[self.target]), condition=record)

    def _beside(self, score: ScoreRecord) -> dict[str, Any]:
        """Put a score beside the clean scores on the same images."""
        images = str(score.images)
        return {"score": score, "clean": self.clean[images], "undefended": self.undefended[images]}


def evidence_of(result: AuditResult, target: str) -> Evidence:
    """Gather what an audit's results hold about one target."""
    undefended = result.models[target].defends or target
    baselines = Baselines(target, result.clean_on[target], result.clean_on[undefended])
    attacks = [baselines.of_cell(cell) for cell in result.cells if target in cell.scores]
    attacks += [baselines.of_combination(each) for each in result.combinations if each.target == target]
    return Evidence(
        target=target,
        clean=baselines.of_clean(result.clean[target]),
        attacks=attacks,
        conditions=[baselines.of_condition(each) for each in result.conditions if target in each.scores],
        limit_searches=[baselines.of_condition(each) for each in result.limit_searches if target in each.scores],
        checks={check.name: check.outcome_for(target) for check in result.checks},
        knows=result.knows,
        budgets=result.settings["eps"],
        headline_eps=result.headline_eps,
        conditions_asked=len(result.settings["conditions"]),
        finished=result.is_finished,
        lacks_a_source=result.obstacles.get(target, {}).get(result.knows) == Obstacle.TRAINING_FAILED,
    )


def _origin(cell: AttackCell) -> Origin:
    if cell.control:
        return Origin.NOISE
    return Origin.ANOTHER_TOOL if cell.supplied else Origin.GRADIENTS
