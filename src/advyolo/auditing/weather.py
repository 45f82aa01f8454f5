"""Measuring a target on the clean images and under weather, and searching for its operating limits."""

from collections.abc import Sequence

from advyolo.auditing import stopping
from advyolo.auditing.stopping import Goal
from advyolo.auditing.target_audit import ConditionRun, TargetAudit
from advyolo.conditions.condition import Condition
from advyolo.engine.variants import Conditioned
from advyolo.judge import gate, limits
from advyolo.results.weather import ConditionRecord


def measure_clean(audit: TargetAudit) -> None:
    """Score the target on ever more clean images, until its mAP and any threshold on it are precise enough."""
    for images in audit.steps(stopping.CLEAN):
        audit.on(images)
        clean = audit.baselines.of_clean(audit.clean)
        gate_is_open = clean.id in _undecided(audit)
        if stopping.CLEAN.is_met(clean.map, clean.score, gate_is_open):
            return


def measure_weather(audit: TargetAudit) -> None:
    """Score the target under each condition, and then find the level at which each starts to hurt."""
    _grow(audit, audit.plan.conditions, stopping.CONDITION, audit.conditions)
    while levels := _next_levels(audit):
        _grow(audit, levels, stopping.LIMIT_SEARCH, audit.limit_searches)


def score_conditions(audit: TargetAudit, conditions: Sequence[Condition], images: int) -> list[ConditionRun]:
    """Score the target under these conditions, on the first so many images."""
    sample = audit.on(images)
    name = audit.target.name
    variants = [Conditioned(condition, audit.plan.settings.seed) for condition in conditions]
    clean = sample.clean([audit.target])[name]
    runs = []
    for variant, scores in zip(variants, sample.scores(variants, [audit.target]), strict=True):
        condition = variant.condition
        asr = scores[name].map.lost_from(clean.map)
        record = ConditionRecord(
            id=sample.id_of(variant),
            ids={name: sample.id_of(variant)},
            name=condition.name,
            level=condition.level,
            value=condition.value,
            at_zero=condition.at(0).value,
            unit=condition.unit,
            asr={name: asr.value},
            asr_interval={name: asr.interval()},
            scores={name: scores[name].record()},
        )
        runs.append(ConditionRun(variant, record))
    return runs


def _grow(audit: TargetAudit, conditions: Sequence[Condition], goal: Goal, records: dict[str, ConditionRun]) -> None:
    """Score conditions on ever more images, and put them in `records`. Each drops out once its goal is met."""
    for images in audit.steps(goal):
        if not conditions:
            return
        runs = score_conditions(audit, conditions, images)
        records |= {run.record.id: run for run in runs}
        undecided = _undecided(audit)
        still_open = []
        for condition, run in zip(conditions, runs, strict=True):
            measurement = audit.baselines.of_condition(run.record)
            if not goal.is_met(measurement.loss, measurement.score, measurement.id in undecided):
                still_open.append(condition)
        conditions = still_open


def _undecided(audit: TargetAudit) -> set[str]:
    """Return the ids of the measurements on which the gate still hangs."""
    return {measurement.id for measurement in gate.undecided(audit.evidence(), audit.plan.thresholds)}


def _next_levels(audit: TargetAudit) -> list[Condition]:
    """List the level to try next for each condition whose limit is not yet measured on both sides."""
    evidence = audit.evidence()
    by_name = {condition.name: condition for condition in audit.plan.conditions}
    wanted = []
    for name, levels in limits.by_condition([*evidence.conditions, *evidence.limit_searches]).items():
        if level := limits.next_level(levels):
            wanted.append(by_name[name].at(level))
    return wanted
