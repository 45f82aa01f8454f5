"""The four fates of a detector, and the losses that divide them."""

from collections.abc import Sequence
from enum import StrEnum

from advyolo.judge.doubts import Doubt, doubts_on_attacks
from advyolo.judge.evidence import Evidence
from advyolo.judge.figure import Figure
from advyolo.judge.worst_case import HALF, worst_case

BROKEN_FROM = HALF  # of the mAP, or of the found objects
ROBUST_UP_TO = 0.2


class Fate(StrEnum):
    """A verdict in a few words."""

    NOT_ROBUST = "not robust"
    NOT_SHOWN = "not shown to be robust"
    PARTLY_ROBUST = "only partly robust"
    ROBUST = "robust"
    NOT_TESTED = "not tested"

    @property
    def is_weak(self) -> bool:
        """Whether a weakness was shown."""
        return self in (Fate.NOT_ROBUST, Fate.PARTLY_ROBUST)


def fate_of(loss: Figure, invented: float, doubts: Sequence[Doubt]) -> Fate:
    """Judge a loss. A large one needs no more proof; a small one must be beyond doubt, with its whole interval."""
    if loss.value is not None and loss.value >= BROKEN_FROM:
        return Fate.NOT_ROBUST
    if doubts or loss.interval is None:
        return Fate.NOT_SHOWN
    if max(loss.interval[1], invented) <= ROBUST_UP_TO:
        return Fate.ROBUST
    return Fate.PARTLY_ROBUST


def fate_under_attack(evidence: Evidence) -> Fate:
    """Judge a target against the attacker faced, at the headline budget."""
    if not evidence.budgets:
        return Fate.NOT_TESTED
    worst = worst_case(evidence.attacks, evidence.knows, evidence.headline_eps)
    if worst is None:
        return Fate.NOT_SHOWN
    return fate_of(worst.loss, worst.invented, doubts_on_attacks(evidence, evidence.headline_eps))
