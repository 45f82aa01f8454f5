"""The gate: whether a target meets the thresholds that its audit was given."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from advyolo.judge.doubts import doubts_on_audit
from advyolo.judge.evidence import Evidence
from advyolo.judge.figure import Figure
from advyolo.judge.measurement import Measurement
from advyolo.judge.worst_case import available_to, worst_case

EVERY_CLASS = ""


@dataclass(frozen=True)
class Thresholds:
    """The thresholds of an audit. `min_recall` has one for each class that is named, or under `EVERY_CLASS`."""

    max_asr: float | None = None
    min_map: float | None = None
    max_condition_asr: float | None = None
    min_recall: Mapping[str, float] = field(default_factory=dict)
    max_false_alarms: float | None = None

    @classmethod
    def recorded_in(cls, settings: Mapping[str, Any]) -> "Thresholds":
        """Read them from the settings that an audit recorded."""
        return cls(**{each.name: settings[each.name] for each in fields(cls) if settings.get(each.name) is not None})

    def __bool__(self) -> bool:
        return self != Thresholds()


@dataclass(frozen=True)
class Requirement:
    """One figure of one measurement, which must lie from `lowest` to `highest`."""

    subject: str
    measurement: Measurement
    figure: Figure
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def threshold(self) -> float:
        """The one bound that was set."""
        return self.highest if math.isfinite(self.highest) else self.lowest

    @property
    def is_met(self) -> bool:
        """Whether the figure is shown to meet the threshold."""
        return self.figure.lies_within(self.lowest, self.highest)

    @property
    def is_open(self) -> bool:
        """Whether more images could still decide it either way."""
        if self.is_met or not self.figure.sampled:
            return False
        return self.figure.value is None or self.figure.straddles(self.threshold)

    def why_missed(self) -> str:
        """Say how the figure misses its threshold."""
        value = self.figure.value
        where = "on the clean images" if self.measurement.id == "clean" else f"under {self.measurement.label}"
        if value is None:
            return f"{self.subject} is undefined {where}"
        side = "over" if math.isfinite(self.highest) else "under"
        if not self.lowest <= value <= self.highest:
            return f"{self.subject} is {value:.3f} {where}, {side} the limit of {self.threshold:g}"
        return (
            f"{self.subject} is {value:.3f} {where}, but on {self.measurement.images} images its interval reaches "
            f"{side} the limit of {self.threshold:g}; --every-image decides it"
        )


def missed(evidence: Evidence, thresholds: Thresholds) -> list[str]:
    """List why a target does not pass the gate. It passes only if every threshold is met, and nothing is in doubt."""
    if not thresholds:
        return []
    unmet = [each for each in requirements(evidence, thresholds) if not each.is_met]
    reasons = [each.why_missed() for each in _worst_of_each_subject(unmet)]
    reasons += [doubt.reason for doubt in doubts_on_audit(evidence)]
    return [f"{evidence.target}: {reason}" for reason in reasons]


def is_lost(evidence: Evidence, thresholds: Thresholds) -> bool:
    """Say whether a threshold is missed so clearly that no further image could save the gate."""
    return any(not (each.is_met or each.is_open) for each in requirements(evidence, thresholds))


def undecided(evidence: Evidence, thresholds: Thresholds) -> list[Measurement]:
    """List the measurements that need more images to decide the gate."""
    if is_lost(evidence, thresholds):
        return []
    return [each.measurement for each in requirements(evidence, thresholds) if each.is_open]


def requirements(evidence: Evidence, thresholds: Thresholds) -> list[Requirement]:
    """Spell the thresholds out, for the clean images, each condition, and the attacker faced at the largest ε."""
    found = list(_on_attacker(evidence, thresholds))
    for condition in evidence.conditions:
        if thresholds.max_condition_asr is not None:
            found.append(Requirement("ASR", condition, condition.asr, highest=thresholds.max_condition_asr))
            found.append(_on_hidden_objects(condition, thresholds.max_condition_asr))
    for measurement in (evidence.clean, *evidence.conditions):
        found += _on_operating_point(measurement, thresholds)
    return found + _on_each_attack(evidence, thresholds)


def _on_attacker(evidence: Evidence, thresholds: Thresholds) -> Iterator[Requirement]:
    """Hold the worst case to `max_asr` and `min_map`. Lost objects count as lost mAP does, as in the verdict."""
    worst = worst_case(evidence.attacks, evidence.knows, max(evidence.budgets, default=0))
    if worst is None:
        return
    if thresholds.max_asr is not None:
        yield Requirement("ASR", worst.by_map, worst.by_map.asr, highest=thresholds.max_asr)
        yield _on_hidden_objects(worst.by_objects, thresholds.max_asr)
    if thresholds.min_map is not None:
        yield Requirement("mAP", worst.by_map, worst.by_map.map, lowest=thresholds.min_map)
        subject = "the clean mAP less the share of objects lost"
        yield Requirement(subject, worst.by_objects, _map_less_hidden(worst.by_objects), lowest=thresholds.min_map)


def _on_hidden_objects(measurement: Measurement, highest: float) -> Requirement:
    return Requirement("the share of found objects that is lost", measurement, measurement.hidden, highest=highest)


def _map_less_hidden(measurement: Measurement) -> Figure:
    """Return the clean mAP, times the share of the found objects that are still found."""
    hidden = measurement.hidden
    clean_map = measurement.clean.map
    if hidden.value is None or clean_map is None:
        return Figure(None)
    interval = [clean_map * (1 - share) for share in reversed(hidden.interval)] if hidden.interval else None
    return Figure(clean_map * (1 - hidden.value), interval, hidden.sampled)


def _on_each_attack(evidence: Evidence, thresholds: Thresholds) -> list[Requirement]:
    """Hold recall and false alarms under each of the attacker's attacks, since any may hurt one class most.

    An attack on fewer images than the worst case gets no more, so it counts only where it clearly misses.
    """
    eps = max(evidence.budgets, default=0)
    worst = worst_case(evidence.attacks, evidence.knows, eps)
    if worst is None:
        return []
    images = min(worst.by_map.images, worst.by_objects.images)
    found: list[Requirement] = []
    for attack in available_to(evidence.attacks, evidence.knows, eps):
        on_attack = list(_on_operating_point(attack, thresholds))
        if attack.images < images:
            on_attack = [each for each in on_attack if not each.is_open]
        found += on_attack
    return found


def _on_operating_point(measurement: Measurement, thresholds: Thresholds) -> Iterator[Requirement]:
    """Hold one measurement's recall and false alarms to their thresholds."""
    score = measurement.score
    for name, lowest in thresholds.min_recall.items():
        if name == EVERY_CLASS:
            recall = Figure(score.recall, score.recall_interval, score.sampled)
            yield Requirement("recall", measurement, recall, lowest=lowest)
        else:
            recall = Figure(score.recall_by_class.get(name), score.recall_by_class_interval.get(name), score.sampled)
            yield Requirement(f"the recall of {name}", measurement, recall, lowest=lowest)
    if thresholds.max_false_alarms is not None:
        alarms = Figure(score.false_alarms_per_image, score.false_alarms_per_image_interval, score.sampled)
        yield Requirement(
            "the number of false alarms an image", measurement, alarms, highest=thresholds.max_false_alarms
        )


def _worst_of_each_subject(unmet: Sequence[Requirement]) -> list[Requirement]:
    """Keep one miss for each figure and kind of change, so that eighteen conditions do not give eighteen lines."""

    def shortfall(requirement: Requirement) -> float:
        value = requirement.figure.value
        return math.inf if value is None else max(requirement.lowest - value, value - requirement.highest)

    worst: dict[tuple[str, type], Requirement] = {}
    for requirement in unmet:
        key = requirement.subject, type(requirement.measurement)
        if key not in worst or shortfall(requirement) > shortfall(worst[key]):
            worst[key] = requirement
    return list(worst.values())


def in_words(thresholds: Thresholds, attacker: str, eps: int) -> list[str]:
    """Say what a passed gate has shown, with a phrase for each threshold."""
    phrases = []
    if thresholds.max_asr is not None:
        phrases.append(f"ASR at most {thresholds.max_asr:g} up to ε = {eps}, against {attacker}")
    if thresholds.min_map is not None:
        phrases.append(f"mAP at least {thresholds.min_map:g} up to ε = {eps}, against {attacker}")
    if thresholds.max_condition_asr is not None:
        phrases.append(f"ASR at most {thresholds.max_condition_asr:g} under the conditions")
    for name, lowest in thresholds.min_recall.items():
        subject = "recall" if name == EVERY_CLASS else f"recall of {name}"
        phrases.append(f"{subject} at least {lowest:g} in all that was run")
    if thresholds.max_false_alarms is not None:
        phrases.append(f"at most {thresholds.max_false_alarms:g} false alarms an image in all that was run")
    return phrases
