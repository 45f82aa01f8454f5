"""How long the rest of an audit will take, from the pace and the figures that it has measured so far."""

from collections.abc import Sequence

from advyolo.auditing import attacking, stopping
from advyolo.auditing.attackers.base import Attacker
from advyolo.auditing.stopping import Goal
from advyolo.auditing.target_audit import TargetAudit
from advyolo.engine.cells import Cell
from advyolo.engine.variants import CLEAN, Conditioned
from advyolo.judge.doubts import has_collapsed
from advyolo.judge.measurement import Measurement
from advyolo.judge.worst_case import worst_case

_STILL_STANDING = 0.4  # of an ordinary detector's images, after each budget of the white-box attack
_SEARCHED_LEVELS = 1.5  # for the limit of each condition
_SEARCHED_BUDGETS = 3  # for the ε that halves the mAP of a target which has not fallen


def first_look(audit: TargetAudit, images: int) -> float:
    """Estimate the first look, as for an ordinary detector. A hardened one takes up to twice as long."""
    seconds = images * (1 + len(audit.plan.conditions)) * _scoring(audit)
    for each in audit.attackers:
        if each.in_first_look:
            cells = each.cells(audit.plan.headline_eps)
            seconds += sum(images * _seconds_per_image(audit, each, cell, cells) for cell in cells)
    return seconds


def clean_and_weather(audit: TargetAudit) -> float:
    """Estimate the scoring of the clean images, of each condition, and of the search for the limits."""
    target = audit.target
    missing = float(audit.experiment.on(audit.steps(stopping.CLEAN)[0]).missing(CLEAN, target))
    measured = {run.variant.label: audit.baselines.of_condition(run.record) for run in audit.conditions.values()}
    for condition in audit.plan.conditions:
        variant = Conditioned(condition, audit.plan.settings.seed)
        images = _expected_images(audit, stopping.CONDITION, measured.get(variant.label))
        missing += audit.experiment.on(images).missing(variant, target)
    with_levels = {condition.name for condition in audit.plan.conditions if condition.value is not None}
    searches = max(0, _SEARCHED_LEVELS * len(with_levels) - len(audit.limit_searches))
    return (missing + searches * audit.steps(stopping.LIMIT_SEARCH)[0]) * _scoring(audit)


def attacker(audit: TargetAudit, attacker: Attacker) -> float:
    """Estimate one attacker's attacks, on as many images as each is expected to need."""
    seconds_by_cell: dict[str, float] = {}
    for eps in attacking.budgets_of(audit, attacker):
        worst = worst_case(audit.evidence().attacks, attacker.knows, eps) if audit.clean_on else None
        own = worst.by_map if worst and worst.by_map.knows is attacker.knows and attacker.in_first_look else None
        images = _expected_images(audit, attacking.goal_of(audit, attacker, eps), own)
        cells = attacker.cells(eps)
        for cell in cells:
            is_on_the_way = cell.attack.eps < eps
            sample = audit.experiment.on(audit.steps(stopping.SIDE_FIGURE)[0] if is_on_the_way else images)
            is_untrained = attacker.training and not attacker.sources
            missing = len(sample.dataset) if is_untrained else sample.missing(cell, audit.target)
            seconds = missing * _seconds_per_image(audit, attacker, cell, cells)
            seconds_by_cell[cell.label] = max(seconds, seconds_by_cell.get(cell.label, 0))
    return sum(seconds_by_cell.values()) + _conclusion(audit, attacker)


def training(audit: TargetAudit, attacker: Attacker) -> float:
    """Estimate the wait for an attacker's source."""
    if attacker.training is None or attacker.sources:
        return 0
    return audit.experiment.pace.training(attacker.training)


def _conclusion(audit: TargetAudit, attacker: Attacker) -> float:
    """Estimate the further attacks and the search for the halving ε, on a target that has withstood this attacker."""
    eps = audit.plan.headline_eps
    cells = attacker.cells(eps)
    is_strongest = attacker.knows is attacking.most_knowledge_at_hand(audit) and attacker.uses_gradients
    if not is_strongest or (attacker.in_first_look and (not audit.attacks or has_collapsed(audit.evidence(), eps))):
        return 0
    images = audit.steps(stopping.SIDE_FIGURE)[0]
    return (1 + _SEARCHED_BUDGETS) * images * _seconds_per_image(audit, attacker, cells[-1], cells)


def _expected_images(audit: TargetAudit, goal: Goal, so_far: Measurement | None) -> int:
    sizes = audit.steps(goal)
    return goal.expected_images(sizes, so_far.loss, so_far.images) if so_far else goal.expected_images(sizes)


def _seconds_per_image(audit: TargetAudit, attacker: Attacker, cell: Cell, among: Sequence[Cell]) -> float:
    """Return the time to attack and score one image: as measured for this very attack, or else from its steps."""
    for run in audit.attacks.values():
        if run.variant.label == cell.label and run.cell.seconds_per_image is not None:
            return run.cell.seconds_per_image + _scoring(audit)
    networks = cell.sources or ([attacker.training.model] if attacker.training else [])
    step = sum(audit.experiment.pace.step(network) for network in networks)
    smaller_budgets = sum(other.attack.eps < cell.attack.eps for other in among)
    share_attacked = _STILL_STANDING**smaller_budgets
    return share_attacked * (cell.attack.steps * len(cell.attack.views) * step + _scoring(audit))


def _scoring(audit: TargetAudit) -> float:
    return audit.experiment.pace.scoring(audit.target)
