"""Comparing two audits figure by figure, and the gate `--max-drop`."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from advyolo.core.errors import require
from advyolo.core.tables import markdown_text
from advyolo.judge.doubts import doubts_on_audit
from advyolo.judge.evidence import evidence_of
from advyolo.judge.measurement import Measurement
from advyolo.judge.worst_case import strongest_tried, worst_case
from advyolo.metrics.rates import Difference, Estimate
from advyolo.results.audit_result import AttackCell, AuditResult
from advyolo.results.comparison import Change, Comparison
from advyolo.results.measures import Interval

# Settings that the comparison shows in another form, or that decide no figure.
_NOT_LISTED = ("command", "attacks", "targets", "sources", "data", "version", "precision", "framing", "conditions")


class _Row(NamedTuple):
    """One figure of an audit: its measurement `by_map` and `by_objects`, and what made its images."""

    by_map: Measurement
    by_objects: Measurement
    made_by: Hashable


_Rows = dict[tuple[str, int], _Row]  # by the name of the change and its ε


def compare(first: AuditResult, second: AuditResult, runs: list[str], max_drop: float | None) -> Comparison:
    """Compare each target's figures in two audits: clean, under each attack and condition, and in the worst case.

    Targets pair up by name or, where no name is shared, by position. Two audits of the same images draw the same
    resamples, so the interval of a change is paired.
    """
    pairs = _paired_targets(first, second)
    missed = []
    if max_drop is not None:
        _check_can_be_gated(first, second, max_drop)
        missed = [f"{name}: is not in the second audit" for name in first.clean if name not in pairs]
    changes = []
    for before, after in pairs.items():
        name = before if before == after else f"{before} → {after}"
        rows_before = _rows(first, before)
        rows_after = _rows(second, after)
        shared = [key for key in rows_before if key in rows_after]
        unpaired = _other_images(first, second, before, after)
        of_target = [_change(name, *key, rows_before[key], rows_after[key], unpaired) for key in shared]
        changes += of_target
        if max_drop is not None:
            reasons = list(_drops(of_target, max_drop, _is_same_detector(first, second, before, after)))
            reasons += _gaps(first, second, [key for key in rows_before if key not in rows_after])
            doubts = doubts_on_audit(evidence_of(second, after))
            reasons += [f"the second audit does not show its figures, since {doubt.reason}" for doubt in doubts]
            missed += [f"{name}: {reason}" for reason in reasons]
    differences = _settings_that_differ(first, second)
    result = Comparison(runs=runs, differences=differences, changes=changes, max_drop=max_drop, missed=missed)
    tables = [table.markdown() for table in result.tables() if table.rows]
    result["markdown"] = "\n".join([*tables, *map(markdown_text, result.gate_lines())])
    return result


def _paired_targets(first: AuditResult, second: AuditResult) -> dict[str, str]:
    """Map each target of the first audit to its counterpart in the second."""
    pairs = {name: name for name in first.clean if name in second.clean}
    if not pairs and len(first.clean) == len(second.clean):
        pairs = dict(zip(first.clean, second.clean, strict=True))
    require(pairs, "the two runs have no target in common")
    return pairs


def _check_can_be_gated(first: AuditResult, second: AuditResult, max_drop: float) -> None:
    """Refuse `--max-drop` for audits whose figures do not mean the same."""
    require(0 <= max_drop <= 1, "--max-drop is a difference of mAP, 0 to 1")
    require(first.is_finished and second.is_finished, "--max-drop needs two finished audits")
    require(
        first.dataset.labelled and second.dataset.labelled,
        "--max-drop needs labels: without them, each detector is scored against its own detections",
    )
    require(first.dataset.sha256 == second.dataset.sha256, "--max-drop needs two audits of the same images and labels")


def _is_same_detector(first: AuditResult, second: AuditResult, before: str, after: str) -> bool:
    model = first.models[before]
    return model.sha256 is not None and model == second.models[after]


def _other_images(first: AuditResult, second: AuditResult, before: str, after: str) -> str | None:
    """Name what keeps all of a target's figures from being paired, if anything does."""
    if first.dataset.sha256 != second.dataset.sha256:
        return "images"
    if not (first.dataset.labelled or _is_same_detector(first, second, before, after)):
        return "labels"
    return None


def _change(target: str, attack: str, eps: int, before: _Row, after: _Row, unpaired: str | None) -> Change:
    """Measure how one figure changed: on the images that both share if it can be paired, and else as each stands."""
    first = before.by_map.score
    second = after.by_map.score
    first_objects = before.by_objects.score
    second_objects = after.by_objects.score
    if not (unpaired or (first.pairs_with(second) and first_objects.pairs_with(second_objects))):
        unpaired = "images"
    if not unpaired and before.made_by != after.made_by:
        unpaired = "attackers"
    images = None
    maps = first.estimate, second.estimate
    recalls = first_objects.recall_estimate, second_objects.recall_estimate
    if not unpaired:
        images = min(first.images, second.images)
        maps = first.estimate_on(images), second.estimate_on(images)
        counted_on = min(first_objects.images, second_objects.images)
        recalls = first_objects.recall_estimate_on(counted_on), second_objects.recall_estimate_on(counted_on)
    map_change = _difference(*maps, is_paired=not unpaired)
    recall_change = _difference(*recalls, is_paired=not unpaired)
    return Change(
        target=target,
        attack=attack,
        eps=eps,
        images=images,
        sampled=first.sampled or second.sampled,
        first=maps[0].value,
        second=maps[1].value,
        difference=map_change["difference"],
        interval=map_change["interval"],
        real=None if unpaired else map_change["real"],
        unpaired=unpaired,
        recall_difference=recall_change["difference"],
        recall_interval=recall_change["interval"],
    )


def _difference(before: Estimate, after: Estimate, is_paired: bool) -> Difference:
    """Subtract one estimate from another. Only paired ones, which have the same resamples, give an interval."""
    if is_paired and len(before.draws) == len(after.draws):
        return after.minus(before)
    return Estimate(after.draws[:1]).minus(Estimate(before.draws[:1]))


def _drops(changes: Sequence[Change], max_drop: float, is_same_detector: bool) -> Iterator[str]:
    """Yield a reason for each figure that fell too far. Where the detector changed, what cannot be judged fails too."""
    for change in changes:
        if is_same_detector and not change.real:  # it cannot have got worse, so only the test differs
            continue
        figures = {
            "mAP": (change.difference, change.interval),
            "recall": (change.recall_difference, change.recall_interval),
        }
        for subject, (difference, interval) in figures.items():
            if reason := _why_too_far(change, -(difference or 0), interval, max_drop):
                yield f"{subject} ({change.attack}, ε = {change.eps}) {reason}"
                break


def _why_too_far(change: Change, fall: float, interval: Interval, max_drop: float) -> str | None:
    """Say how one figure's fall misses `max_drop`, if it does."""
    if interval is None:
        cause = f"other {change.unpaired} keep" if change.unpaired else "the lack of an interval keeps"
        if fall > max_drop:
            return f"fell by {fall:.3f}, and {cause} that from being judged"
        return f"rests on a sample, and {cause} it from being judged" if change.sampled else None
    if fall > max_drop and interval[1] < 0:
        return f"fell by {fall:.3f}"
    if change.sampled and interval[0] < -max_drop:
        return f"may have fallen by {-interval[0]:.3f} on a sample of {change.images}; audit both with --every-image"
    return None


def _gaps(first: AuditResult, second: AuditResult, lacking: Sequence[tuple[str, int]]) -> list[str]:
    """Say what the first audit measured and the second did not."""
    reasons = []
    if lacking:
        named = [f"{name} at ε = {eps}" if eps else name for name, eps in lacking]
        more = f" and {len(named) - 3} more" if len(named) > 3 else ""
        reasons.append(f"the second audit lacks {'; '.join(named[:3])}{more}")
    if not second.knows.includes(first.knows):
        reasons.append(f"the first audit faces the attacker who knows `{first.knows}`, and the second a lesser one")
    if second.settings.get("region") not in (None, first.settings.get("region")):
        reasons.append(f"the second audit's attacker may change only the {second.settings['region']}")
    if first.settings["confidence"] != second.settings["confidence"]:
        reasons.append("the audits count objects at different confidences")
    return reasons


def _rows(result: AuditResult, target: str) -> _Rows:
    """Gather the figures of one target that can be compared."""
    evidence = evidence_of(result, target)
    rows = {("clean", 0): _Row(evidence.clean, evidence.clean, None)}
    measurements = {(attack.id, attack.name, attack.eps): attack for attack in evidence.attacks}
    faced = []
    for name, cell in _named_cells(result, target):
        if (name, cell.eps) in rows:
            name += f", from {', '.join(cell.sources)}"
        attack = measurements[cell.id, cell.name, cell.eps]
        made_by = _attacker(result, cell, target)
        rows[name, cell.eps] = _Row(attack, attack, made_by)
        if result.knows.includes(attack.knows):
            faced.append((cell.eps, made_by))
    for measurement in evidence.conditions:
        condition = measurement.condition
        # Earlier releases changed the shrunk image, and a user's own condition equals no other.
        made_by = condition.value, result.settings["seed"], bool(result.written_by), condition.unit or object()
        rows[f"{condition.name}, {condition.words()}", 0] = _Row(measurement, measurement, made_by)
    if strongest_tried(evidence.attacks, result.knows):
        for eps in evidence.budgets:
            if worst := worst_case(evidence.attacks, result.knows, eps):
                attackers = frozenset(attacker for at, attacker in faced if at <= eps)
                rows["worst case", eps] = _Row(worst.by_map, worst.by_objects, attackers)
    return rows


def _named_cells(result: AuditResult, target: str) -> list[tuple[str, AttackCell]]:
    """List the attacks on one target at the budgets that were asked for, each with the name of its row."""
    named = [(cell.name, cell) for cell in result.attacks]
    named += [("white-box", cell) for cell in result.white_box]
    named += [(f"{cell.name}, adaptive", cell) for cell in result.adaptive]
    return [(name, cell) for name, cell in named if target in cell.scores]


def _attacker(result: AuditResult, cell: AttackCell, target: str) -> Hashable:
    """Return what decides an attack's images, apart from the target. What has no hash equals nothing else."""
    sources: list[object] = []
    for name in cell.sources:
        model = result.models.get(name) or result.models[name.rpartition("+")[0]]  # a source behind a defence
        sources.append("itself" if name == target else model.sha256 or object())
    framing = result.settings.get("region"), result.models[target].imgsz, result.dataset.tiled_images
    origin = object() if cell.custom or cell.supplied else "ours"
    return cell.name, cell.version, cell.steps, cell.mu, cell.seed, tuple(sources), framing, origin


def _settings_that_differ(first: AuditResult, second: AuditResult) -> dict[str, list[Any]]:
    before = _settings(first)
    after = _settings(second)
    return {name: [before.get(name), after.get(name)] for name in before | after if before.get(name) != after.get(name)}


def _settings(result: AuditResult) -> dict[str, Any]:
    """List all that an audit ran with, by a name for people."""
    settings = {name: value for name, value in result.settings.items() if name not in _NOT_LISTED}
    settings = {name: value for name, value in settings.items() if value not in ([], {}, None)}
    settings["conditions"] = len(result.settings["conditions"])
    settings["sources"] = ", ".join(result.sources)
    for cell in result.cells:
        if cell.is_ours:
            settings[f"attack {cell.name}"] = f"version {cell.version}, {cell.steps} steps, μ = {cell.mu}"
    for group in ("dataset", "versions", "hardware"):
        settings |= {f"{group} {name}": value for name, value in result[group].items() if name != "skipped"}
    for name, model in result.models.items():
        role = "target" if name in result.clean else "source"
        settings[f"{role} {name}"] = f"{(model.sha256 or 'in memory')[:12]} at {model.imgsz} px"
    return settings
