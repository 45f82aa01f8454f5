"""Putting the targets' measurements together as an audit's results, its gallery and its table of images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from advyolo.auditing import inspection
from advyolo.auditing.attackers.base import Listing, Untested
from advyolo.auditing.preparation import Prepared
from advyolo.auditing.target_audit import ConditionRun, TargetAudit
from advyolo.engine import gallery
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.exports import Scored
from advyolo.engine.setup import header
from advyolo.engine.variants import CLEAN
from advyolo.judge.assessment import assess
from advyolo.judge.checks import CheckName, NotRun
from advyolo.judge.differences import mean_asr
from advyolo.judge.measurement import Origin
from advyolo.judge.worst_case import budgets_tried, worst_case
from advyolo.results.audit_result import AttackCell, AuditResult, Check
from advyolo.results.knowledge import Knowledge, Obstacle
from advyolo.results.measures import ScoreRecord
from advyolo.results.weather import ConditionRecord

_BY_TARGET = ("scores", "asr", "asr_interval", "knows", "full_effort", "ids")  # a record's fields by target


def audit_result(
    prepared: Prepared, audits: Sequence[TargetAudit], pending: Sequence[str] = (), cut_short: Sequence[str] = ()
) -> AuditResult:
    """Gather all that has been measured, and have it judged. The two lists name the stages that have not run."""
    plan, setup, _, invocation = prepared
    sources = list(dict.fromkeys(source for audit in audits for source in audit.source_map50))
    models = setup.model_records([*sources, *setup.targets])
    clean_on = _clean_scores(audits)
    defended = {name for name, model in models.items() if model.defends}
    untested = {audit.target.name: _untested(audit, out_of_time=bool(cut_short)) for audit in audits}
    device = setup.workers.device
    result = AuditResult(
        **header("audit", setup.workers),
        settings=plan.recorded_settings()
        | {"class_map": [list(pair) for pair in setup.origin.class_map.pairs], "framing": setup.framing_record()},
        dataset=setup.dataset_record(),
        models=models,
        sources=[source.name for source in sources],
        headline_eps=plan.headline_eps,
        clean={audit.target.name: audit.clean for audit in audits},
        clean_on=clean_on,
        **_listed_cells(audits, clean_on, defended),
        combinations=[each for audit in audits for each in audit.combinations.values()],
        conditions=_condition_records(run for audit in audits for run in audit.conditions.values()),
        limit_searches=_condition_records(run for audit in audits for run in audit.limit_searches.values()),
        checks=_checks(audits),
        seconds_per_image={audit.target.name: audit.experiment.seconds_per_image(audit.target) for audit in audits},
        wrapped={target.name: target.how_it_wraps(device) for target in setup.targets if target.wraps},
        untested={name: {each.knows: each.reason for each in found} for name, found in untested.items()},
        obstacles={name: {each.knows: each.obstacle for each in found} for name, found in untested.items()},
        pending=list(pending),
        cut_short=list(cut_short),
        invocation=invocation,
    )
    return assess(result)


def scored(audits: Sequence[TargetAudit]) -> Scored:
    """List each variant of the images that a target has seen, with the experiment on the images that it saw."""
    found = []
    for audit in audits:
        name = audit.target.name
        variants: list[tuple[ImageVariant, int]] = [(CLEAN, audit.clean.images)]
        variants += [(run.variant, run.record.scores[name].images) for run in _condition_runs(audit)]
        variants += [(run.variant, audit.images_of(run)) for run in audit.attacks.values()]
        found += [(audit.experiment.on(images), variant, audit.target) for variant, images in variants]
    return found


def pictures(audits: Sequence[TargetAudit]) -> dict[str, Any]:
    """Make the gallery: each target under every level of each condition, and under each attacker's worst attack."""
    return gallery.gallery([(audit.target, audit.experiment, list(_causes(audit))) for audit in audits])


def _causes(audit: TargetAudit) -> Iterator[gallery.Cause]:
    """Yield what the gallery shows for one target."""
    for level in _condition_runs(audit):
        images = level.record.scores[audit.target.name].images
        yield gallery.Cause(level.record.name, "condition", level.record.level, level.variant, images)
    eps = audit.plan.headline_eps
    by_title = defaultdict(list)
    for run in audit.attacks.values():
        attack = audit.baselines.of_cell(run.cell)
        if attack.origin is Origin.ANOTHER_TOOL:
            yield gallery.Cause(attack.name, "attacker", attack.eps, run.variant, attack.images)
        elif attack.eps == eps:
            by_title["noise" if attack.origin is Origin.NOISE else str(attack.knows)].append(attack)
    for title, attacks in by_title.items():
        if worst := worst_case(attacks, Knowledge.WEIGHTS, eps):
            shown = worst.by_objects
            yield gallery.Cause(title, "attacker", eps, audit.attacks[shown.id].variant, shown.images)


def _condition_runs(audit: TargetAudit) -> list[ConditionRun]:
    return [*audit.conditions.values(), *audit.limit_searches.values()]


def _clean_scores(audits: Sequence[TargetAudit]) -> dict[str, dict[str, ScoreRecord]]:
    """Gather each target's clean scores by the number of images, including those that its defended twins needed."""
    clean_on: dict[str, dict[str, ScoreRecord]] = defaultdict(dict)
    for audit in audits:
        clean_on[audit.target.name] |= audit.clean_on
        clean_on[audit.undefended.name] |= audit.undefended_on
    return dict(clean_on)


def _listed_cells(
    audits: Sequence[TargetAudit], clean_on: dict[str, dict[str, ScoreRecord]], defended: set[str]
) -> dict[str, Any]:
    """Sort the attacks' records into the results' lists, with one record for all targets that saw the same images."""
    by_id: dict[Listing, dict[str, list[AttackCell]]] = {listing: defaultdict(list) for listing in Listing}
    for audit in audits:
        for cell_id, listing in _listings(audit).items():
            by_id[listing][cell_id].append(audit.attacks[cell_id].cell)
    listed = {}
    for listing, groups in by_id.items():
        cells = [_merged_cell(group, clean_on, defended) for group in groups.values()]
        if listing is Listing.ATTACKS:
            cells.sort(key=lambda cell: (cell.supplied, cell.eps, cell.control))
        elif listing is Listing.ADAPTIVE:
            cells.sort(key=lambda cell: cell.eps)
        listed[str(listing)] = cells
    return listed


def _listings(audit: TargetAudit) -> dict[str, Listing]:
    """Choose the list for each of one target's attacks, by its id.

    `white_box` has only the strongest at each ε. The others, and budgets that were not asked for, are `searches`.
    """
    listings: dict[str, Listing] = {}
    for cell_id, run in sorted(audit.attacks.items(), key=lambda item: item[1].cell.eps):
        was_asked_for = run.cell.eps in audit.plan.budgets or run.cell.supplied
        listings[cell_id] = run.listing if was_asked_for and run.listing is not Listing.WHITE_BOX else Listing.SEARCHES
    white_box = [
        audit.baselines.of_cell(run.cell) for run in audit.attacks.values() if run.listing is Listing.WHITE_BOX
    ]
    for eps in audit.plan.budgets:
        if worst := worst_case([attack for attack in white_box if attack.eps == eps], Knowledge.WEIGHTS, eps):
            listings[worst.by_map.id] = Listing.WHITE_BOX
    return listings


def _merged_cell(
    cells: Sequence[AttackCell], clean_on: dict[str, dict[str, ScoreRecord]], defended: set[str]
) -> AttackCell:
    """Join the records of one attack on several targets. Its ATR is taken on the images that they all saw."""
    on_most_images = max(cells, key=lambda cell: max(score.images for score in cell.scores.values()))
    merged = AttackCell.parse(on_most_images | _joined_by_target(cells))
    merged["white_box"] = [name for cell in cells for name in cell.white_box]
    black_box = [name for name in merged.scores if name not in merged.white_box and name not in defended]
    images = min((merged.scores[name].images for name in black_box), default=0)
    atr = mean_asr(merged, black_box, clean_on, images)
    merged["atr"] = atr.value
    merged["atr_interval"] = atr.interval()
    return merged


def _condition_records(runs: Iterable[ConditionRun]) -> list[ConditionRecord]:
    """Join the records of each level of each condition over the targets."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.record.name, run.record.level].append(run.record)
    return [ConditionRecord.parse(records[0] | _joined_by_target(records)) for records in groups.values()]


def _joined_by_target(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join those fields of several records that have an entry for each target."""
    joined: dict[str, Any] = {name: {} for name in _BY_TARGET if name in records[0]}
    for record in records:
        for name, entries in joined.items():
            entries.update(record[name])
    return joined


def _checks(audits: Sequence[TargetAudit]) -> list[Check]:
    """Run the checks on each target. A check fails if it does for any target, and passes if it ran for any."""
    by_target = {audit.target.name: inspection.run_checks(audit) for audit in audits}
    checks = []
    for name in CheckName:
        outcomes = {target: outcomes[name] for target, outcomes in by_target.items()}
        passed = {target: None if isinstance(each, NotRun) else not each for target, each in outcomes.items()}
        ran = [each for each in outcomes.values() if not isinstance(each, NotRun)]
        findings = list(dict.fromkeys(finding for each in ran for finding in each))
        reasons = [each.reason for each in outcomes.values() if isinstance(each, NotRun)]
        checks.append(
            Check(
                name=name,
                passed=not findings if ran else None,
                findings=findings,
                note="" if ran else reasons[0],
                by_target=passed,
            )
        )
    return checks


def _untested(audit: TargetAudit, out_of_time: bool) -> list[Untested]:
    """Say why each attacker who has not attacked the target has not."""
    reasons = dict(audit.untested)
    for attacker in audit.waiting:
        if attacker.uses_gradients and out_of_time:
            reasons[attacker.knows] = Untested(attacker.knows, Obstacle.OUT_OF_TIME, "--minutes left no time for it")
        elif attacker.uses_gradients:
            reasons[attacker.knows] = Untested(attacker.knows, Obstacle.PENDING, "that stage is still to come")
    attacks = audit.evidence().attacks
    if not audit.plan.budgets:
        return [Untested(knows, Obstacle.NO_ATTACKS, "--no-attacks was given") for knows in Knowledge]
    in_order = [reasons[knows] for knows in Knowledge if knows in reasons]
    have_attacked = [knows for knows in Knowledge if budgets_tried(attacks, knows)]
    # A failed training is told even if another source of the same attacker has attacked.
    return [each for each in in_order if each.knows not in have_attacked or each.obstacle is Obstacle.TRAINING_FAILED]
