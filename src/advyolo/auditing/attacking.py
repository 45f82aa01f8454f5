"""Measuring a target under its attackers, and making sure of the worst case."""

from collections.abc import Sequence

from advyolo.auditing import inspection, stopping
from advyolo.auditing.attackers.base import Attacker, AttackRun
from advyolo.auditing.stopping import Goal
from advyolo.auditing.target_audit import TargetAudit
from advyolo.judge import gate
from advyolo.judge.doubts import has_collapsed
from advyolo.judge.evidence import COMBINED_NAME
from advyolo.judge.measurement import AttackMeasurement
from advyolo.judge.worst_case import available_to, budgets_tried, halving_bracket, strongest_tried, worst_case
from advyolo.results.audit_result import Combination
from advyolo.results.knowledge import Knowledge

_LARGEST_SEARCHED_EPS = 32


def measure_attacker(audit: TargetAudit, attacker: Attacker) -> None:
    """Let one attacker attack within each of its budgets, those that matter most first."""
    inspection.score_sources(audit, attacker)
    for eps in budgets_of(audit, attacker):
        _grow(audit, attacker, eps, goal_of(audit, attacker, eps))


def conclude(audit: TargetAudit) -> None:
    """Make sure of the attacker faced: settle its figures, test its attack, and find the ε that halves the mAP.

    This is repeated whenever a later attacker may have changed the worst case, and then costs next to nothing.
    """
    combine_all(audit)
    attacker = _attacker_behind_verdict(audit)
    if attacker is None:
        return
    if attacker.knows is audit.plan.knows:
        for eps in _decisive_budgets(audit):
            _grow(audit, attacker, eps, stopping.VERDICT)
        if any(_may_be_favourable(audit, eps) for eps in _decisive_budgets(audit)):
            inspection.test_attack(audit, attacker)
    if not any(audit.attack_tests.values()):  # with a faulty attack, the search would mean nothing
        _search_halving_eps(audit, attacker)
    combine_all(audit)


def budgets_of(audit: TargetAudit, attacker: Attacker) -> list[int]:
    """List the budgets for one attacker: the decisive ones, its others, and those of another tool's images."""
    budgets = attacker.budgets()
    if attacker.uses_gradients:  # so that it can be compared with those images
        budgets = sorted({eps for each in audit.attackers for eps in each.budgets()})
    return sorted(budgets, key=lambda eps: eps not in _decisive_budgets(audit))


def goal_of(audit: TargetAudit, attacker: Attacker, eps: int) -> Goal:
    """Choose how precisely to measure one attacker within one ε."""
    if not attacker.uses_gradients or eps not in _decisive_budgets(audit):
        return stopping.SIDE_FIGURE
    return stopping.VERDICT if attacker.knows is most_knowledge_at_hand(audit) else stopping.OTHER_ATTACKER


def most_knowledge_at_hand(audit: TargetAudit) -> Knowledge | None:
    """Return what the best-informed attacker knows who can run, up to the one faced."""
    able = [each.knows for each in audit.attackers if each.uses_gradients]
    return max(filter(audit.plan.knows.includes, able), key=lambda knows: knows.rank, default=None)


def combine_all(audit: TargetAudit) -> None:
    """Take every attacker's worst case image by image, at each ε at which it attacked."""
    attacks = audit.evidence().attacks
    for knows in Knowledge:
        for eps in budgets_tried(attacks, knows):
            _combine(audit, knows, eps)


def _decisive_budgets(audit: TargetAudit) -> list[int]:
    """List the budgets on which the outcome hangs: the verdict's, and the largest, at which gates are judged."""
    return sorted({audit.plan.headline_eps, max(audit.plan.budgets)})


def _grow(audit: TargetAudit, attacker: Attacker, eps: int, goal: Goal) -> None:
    """Attack ever more images within one ε, until the attacker's worst case meets the goal."""
    is_decisive = attacker.knows is audit.plan.knows and goal is stopping.VERDICT
    for images in audit.steps(goal):
        _attack(audit, attacker, eps, images, is_decisive)
        worst = worst_case(audit.evidence().attacks, attacker.knows, eps)
        gate_is_open = is_decisive and _gate_needs_more_images(audit, eps)
        if worst is None or goal.is_met(worst.loss, audit.clean_on[str(images)], gate_is_open):
            return


def _attack(audit: TargetAudit, attacker: Attacker, eps: int, images: int, is_decisive: bool) -> None:
    """Attack the first so many images. Where the outcome hangs on it and the target stands, try further attacks."""
    sample = audit.on(images)
    audit.record_attacks(attacker.attack(sample, eps))
    _combine(audit, attacker.knows, eps)
    if is_decisive and _may_be_favourable(audit, eps):
        audit.record_attacks(attacker.attack_further(sample, eps))
        _combine(audit, attacker.knows, eps)


def _gate_needs_more_images(audit: TargetAudit, eps: int) -> bool:
    """Say whether the gate, which is judged at the largest ε, still hangs on the attacks within this one."""
    undecided = gate.undecided(audit.evidence(), audit.plan.thresholds)
    return eps == max(audit.plan.budgets) and any(isinstance(each, AttackMeasurement) for each in undecided)


def _may_be_favourable(audit: TargetAudit, eps: int) -> bool:
    """Say whether the audit may yet favour the target within `eps`: it has not collapsed, or may pass the gate."""
    evidence = audit.evidence()
    thresholds = audit.plan.thresholds
    return not has_collapsed(evidence, eps) or (bool(thresholds) and not gate.is_lost(evidence, thresholds))


def _combine(audit: TargetAudit, knows: Knowledge, eps: int) -> None:
    """Record the scores that an attacker reaches by choosing, for each image, among all the attacks that it can use."""
    name = audit.target.name
    usable = available_to([audit.baselines.of_cell(run.cell) for run in audit.attacks.values()], knows, eps)
    runs = [audit.attacks[attack.id] for attack in usable]
    own = _own_runs(audit, runs, knows, eps)
    if not own or len(runs) < 2:
        return
    sample = audit.on(max(audit.images_of(run) for run in own))
    images_by_variant = {run.variant: audit.images_of(run) for run in runs}
    for by in ("map", "objects"):
        combination = Combination(
            id=f"{COMBINED_NAME}-{knows}-eps{eps}-{by}",
            target=name,
            knows=knows,
            eps=eps,
            by=by,
            cells=[run.cell.id for run in runs],
            white_box=any(name in run.cell.white_box for run in runs),
            score=sample.worst_by_image(images_by_variant, audit.target, by).score.record(),
        )
        audit.combinations[combination.id] = combination


def _own_runs(audit: TargetAudit, runs: Sequence[AttackRun], knows: Knowledge, eps: int) -> list[AttackRun]:
    """Pick the attacks by gradients that an attacker who knows just this much made within just this ε."""
    at_budget = [run for run in runs if run.cell.is_ours and run.cell.eps == eps]
    return [run for run in at_budget if run.cell.knowledge_of(audit.target.name) is knows]


def _attacker_behind_verdict(audit: TargetAudit) -> Attacker | None:
    """Return, of the attackers who know most and have attacked, the one whose sources do most harm."""
    evidence = audit.evidence()
    knows = strongest_tried(evidence.attacks, audit.plan.knows)
    candidates = [each for each in audit.attackers if each.knows is knows and each.gradient_models()]

    def harm(attacker: Attacker) -> float:
        attacks = inspection.attacks_from(audit, attacker.gradient_models())
        return max((attack.asr.value or 0 for attack in attacks if attack.eps == evidence.headline_eps), default=-1)

    return max(candidates, key=harm, default=None)


def _search_halving_eps(audit: TargetAudit, attacker: Attacker) -> None:
    """Attack within further budgets, until the one that halves the mAP lies between two whole numbers."""
    while True:
        attacks = audit.evidence().attacks
        eps = _next_search_eps(*halving_bracket(attacks, attacker.knows))
        if eps is None or eps in budgets_tried(attacks, attacker.knows):  # one that was tried may have no ASR
            return
        _grow(audit, attacker, eps, stopping.SIDE_FIGURE)


def _next_search_eps(stands_at: int, halves_at: int | None) -> int | None:
    """Choose the next ε in the search for the one that halves the mAP, or None once that is found.

    It is the roundest between the two, in binary, so that audits with other budgets try the same ones.
    """
    if halves_at is None:
        doubled = 2 ** stands_at.bit_length()
        return doubled if 0 < stands_at < _LARGEST_SEARCHED_EPS else None
    between = range(stands_at + 1, halves_at)
    return max(between, key=_lowest_set_bit, default=None)


def _lowest_set_bit(number: int) -> int:
    return number & -number
