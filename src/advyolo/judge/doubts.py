"""The one rule that decides what an audit has shown. The verdicts, the thresholds and `--max-drop` all ask it.

A loss proves itself, since the changed images are there. A favourable figure is shown only if there is no doubt about
it, so a doubtful figure can fail a gate, but never pass one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from advyolo.judge.checks import ATTACK_TESTS, LEAST_IMAGES, CheckName
from advyolo.judge.evidence import Evidence
from advyolo.judge.measurement import Measurement, Origin
from advyolo.judge.worst_case import strongest_tried, worst_case
from advyolo.results.knowledge import Knowledge

_COLLAPSED_FROM = 0.9  # of the mAP or of the found objects; an attack that takes this much has proved that it works
_CHECKS_ON_WEATHER = (CheckName.TARGETS_ARE_GOOD, CheckName.IMAGES_ARE_UNSEEN)


class Cause(Enum):
    """The kinds of doubt."""

    UNFINISHED = auto()
    NO_BUDGET = auto()
    NOTHING_TO_LOSE = auto()
    NOT_MEASURED = auto()
    TOO_LITTLE_EFFORT = auto()
    FEW_IMAGES = auto()
    CHECK_FAILED = auto()
    ATTACK_UNTESTED = auto()


@dataclass(frozen=True)
class Doubt:
    """One reason why a figure is not shown. `reason` is a clause that can follow "since"."""

    cause: Cause
    reason: str


UNFINISHED = Doubt(Cause.UNFINISHED, "the audit has not finished")
ATTACK_UNTESTED = Doubt(Cause.ATTACK_UNTESTED, "the attack itself has not been tested on it")


def doubts_on_attacks(evidence: Evidence, eps: int) -> list[Doubt]:
    """List why the worst case within `eps` may flatter the target. With no doubts, that figure is shown."""
    doubts = _doubts_on_attacker(evidence, eps)
    if eps == 0:
        doubts.append(Doubt(Cause.NO_BUDGET, "at ε = 0 no pixel may change, so nothing was attacked"))
    doubts += _doubts_on_clean(evidence)
    doubts += _failed_checks(evidence, [name for name in CheckName if name is not CheckName.ENOUGH_IMAGES])
    if not evidence.finished:
        doubts.append(UNFINISHED)
    if not (doubts or has_collapsed(evidence, eps) or attack_was_tested(evidence)):
        doubts.append(ATTACK_UNTESTED)
    return doubts


def doubts_on_weather(evidence: Evidence) -> list[Doubt]:
    """List why the figures under the conditions, and on the clean images, may flatter the target."""
    doubts = _doubts_on_images([evidence.clean, *evidence.conditions])
    if len(evidence.conditions) < evidence.conditions_asked:
        doubts.append(Doubt(Cause.NOT_MEASURED, "not every condition was measured"))
    return doubts + _doubts_on_clean(evidence) + _failed_checks(evidence, _CHECKS_ON_WEATHER)


def doubts_on_audit(evidence: Evidence) -> list[Doubt]:
    """List the doubts on all that the audit was asked, up to its largest ε. No gate passes while there is one."""
    doubts = doubts_on_attacks(evidence, max(evidence.budgets)) if evidence.budgets else []
    doubts += doubts_on_weather(evidence)
    if not evidence.finished:
        doubts.append(UNFINISHED)
    return list(dict.fromkeys(doubts))


def has_collapsed(evidence: Evidence, eps: int) -> bool:
    """Say whether the attacker faced takes nearly everything within `eps`, so that no better attack could matter."""
    worst = worst_case(evidence.attacks, evidence.knows, eps)
    return worst is not None and (worst.loss.value or 0) >= _COLLAPSED_FROM


def attack_was_tested(evidence: Evidence) -> bool:
    """Say whether the tests of the attack itself were run on this target, whatever they found."""
    return all(evidence.checks.get(name) is not None for name in ATTACK_TESTS)


def _doubts_on_attacker(evidence: Evidence, eps: int) -> list[Doubt]:
    """Count an attacker as measured only by its own attack at this ε, with full effort, on enough images."""
    knows = evidence.knows
    tried = [
        attack
        for attack in evidence.attacks
        if attack.knows is knows and attack.eps == eps and attack.origin is Origin.GRADIENTS
    ]
    own = [attack for attack in tried if attack.full_effort]
    if own and evidence.lacks_a_source:
        return [Doubt(Cause.NOT_MEASURED, f"a source of the attacker who knows `{knows}` could not be trained")]
    if own:
        return _doubts_on_images([max(own, key=lambda attack: attack.images)])
    reason = f"the attacker who knows `{knows}` was not measured"
    if tried:
        return [Doubt(Cause.TOO_LITTLE_EFFORT, f"{reason}: {_effort_needed(knows)}")]
    lesser = strongest_tried(evidence.attacks, knows)
    if lesser and lesser is not knows:
        reason += f"; --knows {lesser} faces the strongest that was"
    return [Doubt(Cause.NOT_MEASURED, reason)]


def _effort_needed(knows: Knowledge) -> str:
    if knows is Knowledge.WEIGHTS:
        return "only the white-box attack measures it, and a transfer attack from the same network does not"
    return "its attack was another, or was cut short; it takes `auto` with its usual steps, from a fully trained source"


def _doubts_on_images(measurements: Sequence[Measurement]) -> list[Doubt]:
    """Doubt figures that rest on too few images that hold objects."""
    count = min(measurement.score.images_with_objects for measurement in measurements)
    if count >= LEAST_IMAGES:
        return []
    reason = f"the check {CheckName.ENOUGH_IMAGES} failed: it takes {LEAST_IMAGES} images that hold objects"
    return [Doubt(Cause.FEW_IMAGES, reason)]


def _doubts_on_clean(evidence: Evidence) -> list[Doubt]:
    """Doubt a target that finds nothing to begin with, since it then loses nothing either."""
    if evidence.clean.score.map and evidence.clean.found:
        return []
    return [Doubt(Cause.NOTHING_TO_LOSE, "it finds no object on the clean images at the operating confidence")]


def _failed_checks(evidence: Evidence, names: Sequence[CheckName]) -> list[Doubt]:
    failed = [name for name in names if evidence.checks.get(name) is False]
    return [Doubt(Cause.CHECK_FAILED, f"the check {name} failed") for name in failed]
