"""Operating limits: how much of each condition a target stands, and which class goes first."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from advyolo.judge.evidence import Evidence
from advyolo.judge.measurement import ConditionMeasurement, Measurement
from advyolo.results.weather import ClassLoss, LevelResult, Limit, Tolerance

HOLDS_UP_TO = 0.1  # of the mAP, and of the found objects
_LEVELS = (0.25, 0.5, 1, 1.5, 2, 2.5, 3)  # on which limits are sought, whichever levels were asked for
_FEWEST_OBJECTS = 10  # of a class, below which its loss says little


def by_condition(measurements: Sequence[ConditionMeasurement]) -> dict[str, list[ConditionMeasurement]]:
    """Group measurements by the name of their condition, each group from the mildest level up."""
    groups = defaultdict(list)
    for measurement in sorted(measurements, key=lambda each: each.condition.level):
        groups[measurement.condition.name].append(measurement)
    return groups


def both_sides(
    levels: Sequence[ConditionMeasurement],
) -> tuple[ConditionMeasurement | None, ConditionMeasurement | None]:
    """Return the last of one condition's levels at which the target holds, and the first at which it fails."""
    holds = None
    for level in levels:
        if (level.loss.value or 0) > HOLDS_UP_TO:
            return holds, level
        holds = level
    return holds, None


def next_level(levels: Sequence[ConditionMeasurement]) -> float | None:
    """Return the level to try next in the search for one condition's limit, or None once it is found."""
    if levels[0].condition.value is None or levels[0].loss.value is None:
        return None
    holds, fails = both_sides(levels)
    above = holds.condition.level if holds else 0
    below = fails.condition.level if fails else float("inf")
    untried = [level for level in _LEVELS if above < level < below]
    return untried[len(untried) // 2] if untried else None


def limits(evidence: Evidence) -> list[Limit]:
    """Give each condition's limit, with the condition that takes most first."""
    asked = by_condition(evidence.conditions)
    every_level = by_condition([*evidence.conditions, *evidence.limit_searches])
    found = [_limit(every_level[name], levels) for name, levels in asked.items()]
    return sorted(found, key=lambda limit: -(limit.worst.loss or 0))


def first_class(measurement: Measurement) -> ClassLoss | None:
    """Return the class that has lost the largest share of its found objects, among those with enough to tell."""
    clean = measurement.clean
    losing = []
    for name, found_clean in clean.found_by_class.items():
        found = measurement.score.found_by_class.get(name, 0)
        if found < found_clean:
            losing.append(ClassLoss(name=name, found=found, found_clean=found_clean, objects=clean.objects[name]))
    common = [each for each in losing if each.found_clean >= _FEWEST_OBJECTS]
    return min(common or losing, key=lambda each: each.found / each.found_clean, default=None)


def tolerance(evidence: Evidence) -> Tolerance:
    """Sum up a target's accuracy over the conditions that were asked for."""
    changed: list[Measurement] = [each for each in evidence.conditions if each.condition.level]
    changed = changed or [evidence.clean]
    kept_map50 = [(each.score.map50 or 0) / each.clean.map50 for each in changed if each.clean.map50]
    # The conditions may rest on different images, so each counts by the share of its own clean mAP that it keeps.
    kept_map = fmean(1 - (each.asr.value or 0) for each in changed)
    asked = by_condition(evidence.conditions)
    worst_first = sorted(asked, key=lambda name: -fmean(each.asr.value or 0 for each in asked[name]))
    every_level = by_condition([*evidence.conditions, *evidence.limit_searches])
    return Tolerance(
        rpc=fmean(kept_map50) if kept_map50 else None,
        mean_map=kept_map * (evidence.clean.score.map or 0),
        tenth_at={name: _tenth_at(every_level[name]) for name in worst_first},
    )


def _limit(levels: Sequence[ConditionMeasurement], asked: Sequence[ConditionMeasurement]) -> Limit:
    """Give one condition's limit from all its measured `levels`. Its worst is among those `asked` for."""
    holds, fails = both_sides(levels)
    class_loss = first_class(fails) if fails else None
    return Limit(
        condition=levels[0].condition.name,
        holds=_level_result(holds) if holds else None,
        fails=_level_result(fails) if fails else None,
        worst=_level_result(max(asked, key=lambda each: each.loss.value or 0)),
        first_class=class_loss,
        sentence=_sentence(holds, fails, class_loss),
    )


def _level_result(measurement: ConditionMeasurement) -> LevelResult:
    """Record what one level does to the target."""
    condition = measurement.condition
    return LevelResult(
        id=measurement.id,
        level=condition.level,
        value=condition.value,
        words=condition.words(),
        images=measurement.images,
        loss=measurement.loss.value,
        loss_interval=measurement.loss.interval,
        found=measurement.found,
        found_clean=measurement.clean.outcomes["found"],
        objects=measurement.objects,
    )


def _sentence(holds: ConditionMeasurement | None, fails: ConditionMeasurement | None, first: ClassLoss | None) -> str:
    """Put a limit in words."""
    if fails is None:
        assert holds is not None
        if holds.loss.value is None:
            return f"Under {holds.condition.name} there is no limit to find, since it has nothing to lose."
        return f"It holds under {holds.label}, the most that was tried."
    if holds:
        limit = f"Under {fails.condition.name} it holds up to {holds.condition.words()}, and fails at "
        limit += fails.condition.words()
    else:
        limit = f"It fails under {fails.label}, the least that was tried"
    before = fails.clean.outcomes["found"]
    text = f"{limit}, where it loses {fails.loss.value:.0%} and finds {fails.found:,} objects instead of {before:,}."
    if first and len(fails.clean.found_by_class) > 1:
        text += f" The first class to go is {first.name}: {first.found:,} instead of {first.found_clean:,}."
    return text


def _tenth_at(levels: Sequence[ConditionMeasurement]) -> float | None:
    """Interpolate the value at which a tenth of the mAP is gone, between measured levels that lie close together."""
    at_zero = (0.0, levels[0].condition.at_zero, 0.0)
    curve = [at_zero, *((each.condition.level, each.condition.value, each.asr.value or 0) for each in levels)]
    for (level_before, value_before, asr_before), (level, value, asr) in pairwise(curve):
        if asr < HOLDS_UP_TO:
            continue
        if value_before is None or value is None or level - level_before > 1:
            return None
        return value_before + (value - value_before) * (HOLDS_UP_TO - asr_before) / (asr - asr_before)
    return None
