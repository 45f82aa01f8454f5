"""Scoring the targets under conditions."""

from collections.abc import Sequence
from dataclasses import replace

from advyolo.conditions.condition import Condition
from advyolo.engine.experiment import Experiment
from advyolo.engine.variants import Conditioned
from advyolo.results.tolerance import ConditionRecord


def under_conditions(experiment: Experiment, conditions: Sequence[Condition], seed: int) -> list[ConditionRecord]:
    targets = experiment.setup.targets
    versions = [Conditioned(condition, seed) for condition in conditions]
    clean = experiment.clean(targets)
    records = []
    for version, scores in zip(versions, experiment.scores(versions, targets), strict=True):
        condition = version.condition
        asr = {name: score.map.lost_from(clean[name].map) for name, score in scores.items()}
        record = ConditionRecord(
            id=experiment.id_of(version),
            name=condition.name,
            level=condition.level,
            value=condition.value,
            at_zero=replace(condition, level=0).value,
            unit=condition.unit,
            asr={name: rate.value for name, rate in asr.items()},
            asr_interval={name: rate.interval() for name, rate in asr.items()},
            scores={name: score.record() for name, score in scores.items()},
        )
        records.append(record)
    return records
