"""Checks on the audit itself, which catch a broken measurement before its figures are believed.

Each returns its findings, so it passes if there are none. Those here need only measurements.
`auditing/inspection.py` has the ones that must look at a model or an image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from advyolo.judge.evidence import Evidence
from advyolo.judge.measurement import AttackMeasurement, Measurement, Origin, map_difference
from advyolo.judge.worst_case import HALF, available_to, worst_case
from advyolo.results.knowledge import Knowledge

LEAST_IMAGES = 30  # that hold objects; from there on, intervals hold their 95%
_LEAST_TARGET_MAP50 = 0.1
_GOOD_SOURCE_MAP50 = 0.3
_NOISE_MAY_LEAD_BY = 0.02  # of the clean mAP: where neither takes anything, chance decides
_TRANSFER_MAY_LEAD_BY = 0.01


class CheckName(StrEnum):
    """The checks, in the order in which they are reported."""

    GRADIENTS = "gradients"
    GRADIENTS_PREDICT_OUTPUT = "gradients-predict-output"
    LARGE_EPS_TAKES_ALL = "large-eps-takes-all"
    WITHIN_BUDGET = "within-budget"
    STRONGER_THAN_NOISE = "stronger-than-noise"
    WHITE_BOX_IS_STRONGER = "white-box-is-stronger"
    SOURCES_ARE_NOT_TARGETS = "sources-are-not-targets"
    SOURCES_ARE_GOOD = "sources-are-good"
    TARGETS_ARE_GOOD = "targets-are-good"
    IMAGES_ARE_UNSEEN = "images-are-unseen"
    ENOUGH_IMAGES = "enough-images"


ATTACK_TESTS = (CheckName.GRADIENTS_PREDICT_OUTPUT, CheckName.LARGE_EPS_TAKES_ALL)


@dataclass(frozen=True)
class NotRun:
    """The outcome of a check that lacks what it needs."""

    reason: str


Outcome = list[str] | NotRun  # what a check found wrong, in sentences; it passes if there are none


def within_budget(evidence: Evidence) -> Outcome:
    """Guard against an attack that moved a pixel further than its ε, as measured on the images that were scored."""
    measured = [attack for attack in evidence.attacks if attack.largest_change is not None]
    if not measured:
        return NotRun("no attack was run")
    return [
        f"{attack.label} moved a pixel by {attack.largest_change}."
        for attack in measured
        if (attack.largest_change or 0) > attack.eps
    ]


def stronger_than_noise(evidence: Evidence) -> Outcome:
    """Guard against broken attacks: at each ε, the best of the attacker's must take at least what noise takes."""
    compared = False
    findings = []
    for eps in evidence.budgets:
        attack = _best_attack(evidence.attacks, Origin.GRADIENTS, evidence.knows, eps)
        noise = _best_attack(evidence.attacks, Origin.NOISE, evidence.knows, eps)
        if not (attack and noise) or attack.asr.value is None:
            continue
        compared = True
        if _really_leaves_more(attack, noise, _NOISE_MAY_LEAD_BY):
            findings.append(
                f"{attack.label} removes {attack.asr.value:.1%} of {evidence.target}'s mAP, "
                f"less than noise does ({noise.asr.value or 0:.1%})."
            )
    return findings if compared else NotRun("no attack has an ASR")


def white_box_is_stronger(evidence: Evidence) -> Outcome:
    """Guard against masked gradients: the target's own must serve at least as well as another network's."""
    own = [attack for attack in evidence.attacks if attack.white_box]
    transferred = [attack for attack in evidence.attacks if not attack.white_box]
    compared = False
    for eps in evidence.budgets:
        white_box = _best_attack(own, Origin.GRADIENTS, Knowledge.WEIGHTS, eps)
        transfer = _best_attack(transferred, Origin.GRADIENTS, Knowledge.WEIGHTS, eps)
        if not (white_box and transfer):
            continue
        compared = True
        if _really_leaves_more(white_box, transfer, _TRANSFER_MAY_LEAD_BY):
            return [
                f"{evidence.target} falls further under {transfer.label} from another network than under its own "
                "gradients, which may be masked."
            ]
    return [] if compared else NotRun("it needs a white-box and a transfer attack on one target")


def findings_on_source(
    source: str, source_map50: float, evidence: Evidence, attacks: Sequence[Measurement]
) -> list[str]:
    """Return a finding if a source is too poor to attack from, unless its `attacks` halve the target's mAP.

    On hard data no network is accurate, so half of the target's own mAP50 is also good enough.
    """
    enough = min(_GOOD_SOURCE_MAP50, (evidence.clean.score.map50 or 0) / 2)
    is_accurate = source_map50 > 0 and source_map50 >= enough
    if is_accurate or any((attack.asr.value or 0) >= HALF for attack in attacks):
        return []
    return [f"The source {source} has a clean mAP50 of only {source_map50:.2f}, so its attacks may be far too weak."]


def target_is_good(evidence: Evidence) -> Outcome:
    """Guard against a target that has nothing to lose, which usually means that it or the labels are misread."""
    map50 = evidence.clean.score.map50 or 0
    if map50 >= _LEAST_TARGET_MAP50:
        return []
    return [
        f"The target {evidence.target} has a clean mAP50 of only {map50:.2f}, so there is little to lose. Check its "
        "class names and their order, its input size and colour order, and how the labels are read."
    ]


def enough_images(evidence: Evidence) -> Outcome:
    """Guard against intervals that cannot be trusted: the verdicts must rest on enough images that hold objects."""
    behind_verdicts: list[Measurement] = [evidence.clean, *evidence.conditions]
    if worst := worst_case(evidence.attacks, evidence.knows, evidence.headline_eps):
        behind_verdicts.append(worst.by_map)
    count = min(measurement.score.images_with_objects for measurement in behind_verdicts)
    if count >= LEAST_IMAGES:
        return []
    return [f"The intervals can be trusted from {LEAST_IMAGES} images that hold objects, and this audit has {count}."]


def _best_attack(
    attacks: Sequence[AttackMeasurement], origin: Origin, knows: Knowledge, eps: int
) -> AttackMeasurement | None:
    """Return the attack of one origin that leaves the lowest mAP at this very ε."""
    alike = [attack for attack in available_to(attacks, knows, eps) if attack.origin is origin and attack.eps == eps]
    worst = worst_case(alike, knows, eps)
    return worst.by_map if worst else None


def _really_leaves_more(first: AttackMeasurement, second: AttackMeasurement, margin: float) -> bool:
    """Say whether the first attack leaves more mAP than the second, by a share of the clean mAP and beyond chance."""
    gap = map_difference(first.score, second.score)
    is_material = (gap["difference"] or 0) > margin * (first.clean.map or 0)
    return is_material and (gap["real"] or gap["interval"] is None)
