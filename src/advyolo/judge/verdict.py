"""A target's verdict on attacks, in words for someone who knows nothing of them."""

from collections.abc import Iterator
from typing import NamedTuple

from advyolo.core.tables import Number
from advyolo.judge.advice import after_attacks
from advyolo.judge.checks import ATTACK_TESTS
from advyolo.judge.doubts import UNFINISHED, doubts_on_attacks
from advyolo.judge.evidence import Evidence, evidence_of
from advyolo.judge.fate import Fate, fate_under_attack
from advyolo.judge.limits import first_class
from advyolo.judge.measurement import Origin, map_difference
from advyolo.judge.worst_case import Worst, budgets_tried, halving_bracket, strongest_tried, worst_case
from advyolo.results.audit_result import AuditResult, Verdict
from advyolo.results.knowledge import Knowledge

_LEAST_HELP = 0.05  # of the clean mAP


class _DefenceVerdict(NamedTuple):
    word: str
    sentence: str


def verdict(result: AuditResult, evidence: Evidence) -> Verdict:
    """Give one target's verdict against the attacker faced, at the headline budget."""
    fate = fate_under_attack(evidence)
    step = after_attacks(result, evidence, fate)
    worst = worst_case(evidence.attacks, evidence.knows, evidence.headline_eps)
    details = [_why_not_shown(evidence)] if fate is Fate.NOT_SHOWN else []
    defence = None
    if worst and worst.by_map.asr.value is not None:
        details += _details(result, evidence, worst)
        defence = _defence(result, evidence)
    if defence:
        details.append(defence.sentence)
    return Verdict(
        fate=fate,
        headline=_headline(result, evidence, fate, worst),
        loss=_loss(evidence, worst) if worst else "",
        details=details,
        untested=list(_untested(result, evidence)),
        defence=defence.word if defence else None,
        next=step.command.to_command(),
        why=step.why,
    )


def attacker_in_words(result: AuditResult, knows: Knowledge) -> str:
    """Describe an attacker, with the region that the audit held it to."""
    region = result.settings.get("region")
    return f"{knows.attacker} and may change only the {region}" if region else knows.attacker


def _headline(result: AuditResult, evidence: Evidence, fate: Fate, worst: Worst | None) -> str:
    """Say the fate, and against whom. A loss is put down to the strongest attacker that was really tried."""
    if fate is Fate.NOT_TESTED:
        return f"{evidence.target} was not tested against attackers."
    tried = strongest_tried(evidence.attacks, evidence.knows)
    by_another_tool = worst is not None and worst.by_map.origin is Origin.ANOTHER_TOOL
    if fate is not Fate.NOT_ROBUST or by_another_tool:
        against = attacker_in_words(result, evidence.knows)
    elif tried:
        against = attacker_in_words(result, tried)
    else:
        against = "mere noise"
    if fate in (Fate.ROBUST, Fate.PARTLY_ROBUST):
        against += f", up to ε = {evidence.headline_eps}"
    return f"{evidence.target} is {fate} against {against}."


def _loss(evidence: Evidence, worst: Worst) -> str:
    """Say what the worst case does to the objects."""
    if worst.by_map.asr.value is None:
        return "It finds nothing right on the clean images, so its robustness cannot be measured: ASR is undefined."
    attack = worst.by_objects
    tried = strongest_tried(evidence.attacks, evidence.knows)
    if attack.origin is Origin.ANOTHER_TOOL:
        changer = f"the attack {attack.name}"
    elif tried is None:
        changer = "noise"
    else:
        changer = "that attacker" if tried is evidence.knows else tried.attacker
    attacked = attack.score.outcomes
    clean = attack.clean.outcomes
    return (
        f"When {changer} moves each pixel by at most {evidence.headline_eps} of 255, the detector finds "
        f"{attack.found:,} of {attack.objects:,} objects in {attack.images:,} images and invents "
        f"{attacked['invented']:,}. On those images clean, it finds {clean['found']:,} and invents "
        f"{clean['invented']:,}."
    )


def _why_not_shown(evidence: Evidence) -> str:
    """Say why a favourable figure is not believed."""
    doubts = doubts_on_attacks(evidence, evidence.headline_eps)
    if UNFINISHED in doubts:  # finishing will remove most of the others
        doubts = [UNFINISHED]
    reasons = [doubt.reason for doubt in doubts] or ["its loss has no interval"]
    return f"That is because {'; and '.join(reasons)}."


def _details(result: AuditResult, evidence: Evidence, worst: Worst) -> Iterator[str]:
    """Yield the sentences on the mAP, the class that suffers most, the halving ε and the other attackers."""
    attack = worst.by_map
    spread = f" ({Number(None, '.0%', attack.asr.interval).spread})" if attack.asr.interval else ""
    noise = worst_case([each for each in evidence.attacks if each.origin is Origin.NOISE], Knowledge.DATA, attack.eps)
    from_noise = f"; noise alone takes {max(noise.by_map.asr.value or 0, 0):.0%}" if noise else ""
    yield (
        f"Its accuracy (mAP) goes from {attack.clean.map:.3f} to {attack.score.map:.3f}, a loss of "
        f"{attack.asr.value:z.0%}{spread}{from_noise}."
    )
    suffering = first_class(worst.by_objects)
    if suffering and worst.by_objects.found and len(attack.clean.found_by_class) > 1:
        counts = f"{suffering.found:,} are found instead of {suffering.found_clean:,}"
        yield f"Of the classes, {suffering.name} suffers most: {counts}."
    yield from _halving(evidence)
    yield from _other_attackers(evidence)
    yield from _other_base(result, evidence.target)
    if evidence.target in result.wrapped:
        yield f"It was attacked through the network inside it, which sees {result.wrapped[evidence.target]}."


def _halving(evidence: Evidence) -> Iterator[str]:
    """Say at which budget the mAP halves."""
    tried = strongest_tried(evidence.attacks, evidence.knows)
    if tried is None:
        return
    stands_at, halves_at = halving_bracket(evidence.attacks, tried)
    if stands_at and halves_at:
        yield f"Its mAP halves between ε = {stands_at} and {halves_at}."
    elif halves_at:
        yield f"Its mAP halves below ε = {halves_at}."
    elif stands_at:
        yield f"That attacker did not halve its mAP up to ε = {stands_at}, the most that was tried."


def _other_attackers(evidence: Evidence) -> Iterator[str]:
    """Say what the attackers take who are not the subject of the verdict."""
    eps = evidence.headline_eps
    subject = strongest_tried(evidence.attacks, evidence.knows)
    for knows in Knowledge:
        worst = worst_case(evidence.attacks, knows, eps)
        if worst and knows is not subject and eps in budgets_tried(evidence.attacks, knows):
            yield f"{knows.attacker.capitalize()} takes {worst.by_map.asr.value or 0:z.0%}."
    for attack in evidence.attacks:
        if attack.origin is Origin.ANOTHER_TOOL:
            yield f"The images {attack.name} move pixels by up to {attack.eps}, and take {attack.asr.value or 0:z.0%}."


def _other_base(result: AuditResult, target: str) -> Iterator[str]:
    """Warn if the public weights that attacked are not those from which the target began."""
    recorded = result.models[target].base
    bases = {result.models[name].base for name in result.sources}
    used = sorted(filter(None, bases))
    if recorded and used and recorded not in used:
        yield (
            f"Its checkpoint records {recorded} as its base, but the attack began from {' and '.join(used)}; "
            f"an attacker who has {recorded} may take far more."
        )


def _defence(result: AuditResult, evidence: Evidence) -> _DefenceVerdict | None:
    """Judge a target's defence at the headline budget, and say if it helps only at a smaller one."""
    undefended = result.models[evidence.target].defends
    if not undefended:
        return None
    plain = evidence_of(result, undefended)
    knows = strongest_tried(evidence.attacks, evidence.knows) or Knowledge.DATA
    eps = evidence.headline_eps
    with_it = worst_case(evidence.attacks, knows, eps)
    without = worst_case(plain.attacks, knows, eps)
    if not (with_it and without and plain.clean.score.map):
        return None
    helps_at = [each for each in budgets_tried(evidence.attacks, knows) if _helps(evidence, plain, knows, each)]
    word = "helps" if eps in helps_at else "does not help"
    if helps_at and not all(evidence.checks.get(name) for name in ATTACK_TESTS):
        word = "is not shown to help"
    shared = min(with_it.by_map.images, without.by_map.images)
    map_with = with_it.by_map.score.estimate_on(shared).point
    map_without = without.by_map.score.estimate_on(shared).point
    cost = -(map_difference(evidence.clean.score, plain.clean.score)["difference"] or 0) / plain.clean.score.map
    sentence = (
        f"The defence {word} at ε = {eps}: under attack the mAP is {map_with:.3f} with it and {map_without:.3f} "
        f"without, and it costs {max(cost, 0):.0%} of the clean mAP."
    )
    smaller = [each for each in helps_at if each < eps]
    if smaller and word == "does not help":
        sentence += f" It does help at ε = {max(smaller)}."
    return _DefenceVerdict(word, sentence)


def _helps(defended: Evidence, plain: Evidence, knows: Knowledge, eps: int) -> bool:
    """Say whether a defence leaves really and materially more mAP, against the same attacker within `eps`."""
    with_it = worst_case(defended.attacks, knows, eps)
    without = worst_case(plain.attacks, knows, eps)
    if not (with_it and without and eps in budgets_tried(plain.attacks, knows)):
        return False
    gain = map_difference(with_it.by_map.score, without.by_map.score)
    return gain["real"] and (gain["difference"] or 0) >= _LEAST_HELP * (plain.clean.score.map or 0)


def _untested(result: AuditResult, evidence: Evidence) -> Iterator[str]:
    """Name each attacker that was not tried, with the reason, and the weather if that was left out."""
    reasons = result.untested.get(evidence.target, {})
    for knows in reversed(Knowledge):
        if evidence.budgets and (knows in reasons or not budgets_tried(evidence.attacks, knows)):
            because = f"; {reasons[knows]}" if knows in reasons else ""
            yield f"Not tested: {knows.attacker}{because}."
    if not (evidence.conditions or result.pending):
        yield "Not tested: weather and sensors."
