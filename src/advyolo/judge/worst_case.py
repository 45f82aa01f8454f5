"""The worst that an attacker does to a target, and the budget at which that halves its mAP."""

from collections.abc import Sequence
from dataclasses import dataclass

from advyolo.judge.figure import Figure
from advyolo.judge.measurement import AttackMeasurement, Origin, map_difference
from advyolo.results.knowledge import Knowledge

HALF = 0.5


@dataclass(frozen=True)
class Worst:
    """An attacker's worst case: the measurement with the lowest mAP, and the one that hides the most objects."""

    by_map: AttackMeasurement
    by_objects: AttackMeasurement

    @property
    def loss(self) -> Figure:
        """The share of the mAP or of the found objects that is lost, whichever is more."""
        return Figure.larger(self.by_map.asr, self.by_objects.hidden)

    @property
    def invented(self) -> float:
        """The further objects that are invented, as a share of those found on the clean images."""
        return max(self.by_map.invented, self.by_objects.invented)


def available_to(attacks: Sequence[AttackMeasurement], knows: Knowledge, eps: int) -> list[AttackMeasurement]:
    """Return the attacks that an attacker can use: all that need no more knowledge, and no larger a budget."""
    return [attack for attack in attacks if knows.includes(attack.knows) and attack.eps <= eps]


def worst_case(attacks: Sequence[AttackMeasurement], knows: Knowledge, eps: int) -> Worst | None:
    """Return the worst that an attacker who `knows` this much does within `eps`, or None if nothing was measured."""
    candidates = sorted(available_to(attacks, knows, eps), key=_precedence, reverse=True)
    if not candidates:
        return None
    by_map = by_objects = candidates[0]
    for candidate in candidates[1:]:
        if _leaves_less_map(candidate, by_map):
            by_map = candidate
        if _hides_more(candidate, by_objects):
            by_objects = candidate
    return Worst(by_map, by_objects)


def _precedence(attack: AttackMeasurement) -> tuple[bool, int, int, bool, int]:
    """Rank attacks for ties, which go to a real attack, at the largest budget, by the attacker who knows most."""
    is_single = attack.origin is not Origin.COMBINED
    return attack.origin is not Origin.NOISE, attack.eps, attack.knows.rank, is_single, attack.images


def _leaves_less_map(challenger: AttackMeasurement, holder: AttackMeasurement) -> bool:
    """Compare two attacks on the images that they share. One that rests on fewer images must be really worse."""
    gap = map_difference(challenger.score, holder.score)
    is_lower = (gap["difference"] or 0) < 0
    return is_lower and (challenger.images >= holder.images or gap["real"])


def _hides_more(challenger: AttackMeasurement, holder: AttackMeasurement) -> bool:
    """Compare the objects that two attacks hide. One that rests on fewer images must be really worse."""
    shared = min(challenger.images, holder.images)
    gap = challenger.score.recall_estimate_on(shared).minus(holder.score.recall_estimate_on(shared))
    is_lower = (gap["difference"] or 0) < 0
    return is_lower and (challenger.images >= holder.images or gap["real"])


def budgets_tried(attacks: Sequence[AttackMeasurement], knows: Knowledge) -> list[int]:
    """Return each ε at which this very attacker attacked. Noise and another tool's images stand for no attacker."""
    return sorted({attack.eps for attack in attacks if attack.knows is knows and attack.origin is Origin.GRADIENTS})


def strongest_tried(attacks: Sequence[AttackMeasurement], knows: Knowledge) -> Knowledge | None:
    """Return the attacker who knows most, up to `knows`, among those who attacked."""
    tried = [each for each in Knowledge if knows.includes(each) and budgets_tried(attacks, each)]
    return tried[-1] if tried else None


def halving_bracket(attacks: Sequence[AttackMeasurement], knows: Knowledge) -> tuple[int, int | None]:
    """Return the largest ε known to leave over half of the mAP, and the smallest known not to, if there is one."""
    stands_at = 0
    for eps in budgets_tried(attacks, knows):
        worst = worst_case(attacks, knows, eps)
        asr = worst.by_map.asr.value if worst else None
        if asr is None:
            continue
        if asr >= HALF:
            return stands_at, eps
        stands_at = eps
    return stands_at, None
