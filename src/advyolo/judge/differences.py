"""Which differences within one audit are real. Each is paired on the images that its two figures share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

from advyolo.metrics.rates import Difference, Estimate
from advyolo.results.audit_result import AttackCell, AuditResult
from advyolo.results.measures import ScoreRecord

CleanScores = Mapping[str, Mapping[str, ScoreRecord]]  # by target, and then by the number of images


def mean_asr(cell: AttackCell, targets: Sequence[str], clean_on: CleanScores, images: int) -> Estimate:
    """Return an attack's mean ASR over some targets, on the first so many images."""
    rates = []
    for target in targets:
        score = cell.scores[target]
        clean = clean_on[target][str(score.images)]
        rates.append(score.estimate_on(images).lost_from(clean.estimate_on(images)))
    return Estimate.mean(rates)


def differences(result: AuditResult) -> list[dict[str, Any]]:
    """List the paired differences: between attacks, between targets, and between another tool's attack and ours."""
    rows = [*_between_attacks(result), *_between_targets(result), *_against_another_tool(result)]
    return [row for row in rows if row["difference"] is not None]


def _between_attacks(result: AuditResult) -> Iterator[dict[str, Any]]:
    """Yield the difference in ATR between each transfer attack and every other attack or noise at its ε."""
    ours = [cell for cell in result.attacks if not cell.supplied]
    for first, second in combinations(ours, 2):
        if first.eps != second.eps or first.control:
            continue
        targets = [name for name in _black_box_targets(result, first) if name in _black_box_targets(result, second)]
        if targets:
            names = {"first": _name(result, first), "second": _name(result, second)}
            yield {"of": "atr", "eps": first.eps, **names, **_difference(result, (first, targets), (second, targets))}


def _between_targets(result: AuditResult) -> Iterator[dict[str, Any]]:
    """Yield the difference in ASR between each two targets, under each transfer attack."""
    for cell in result.attacks:
        if not cell.is_ours:
            continue
        for first, second in combinations([name for name in cell.scores if name not in cell.white_box], 2):
            names = {"attack": _name(result, cell), "first": first, "second": second}
            yield {"of": "asr", "eps": cell.eps, **names, **_difference(result, (cell, [first]), (cell, [second]))}


def _against_another_tool(result: AuditResult) -> Iterator[dict[str, Any]]:
    """Yield the difference in each target's ASR between another tool's images and each of our attacks at their ε."""
    supplied = [cell for cell in result.attacks if cell.supplied]
    for theirs, ours in product(supplied, result.cells):
        if ours.supplied or ours.eps != theirs.eps:
            continue
        label = " ".join([ours.name, f"ε={ours.eps}", *ours.sources])
        for target in ours.scores:
            if target in theirs.scores:
                gap = _difference(result, (theirs, [target]), (ours, [target]))
                yield {"of": "asr", "eps": theirs.eps, "target": target, "first": theirs.name, "second": label, **gap}


def _difference(
    result: AuditResult, first: tuple[AttackCell, list[str]], second: tuple[AttackCell, list[str]]
) -> Difference:
    """Subtract the mean ASR of one attack on some targets from that of another."""
    images = min(cell.scores[target].images for cell, targets in (first, second) for target in targets)
    return mean_asr(*first, result.clean_on, images).minus(mean_asr(*second, result.clean_on, images))


def _black_box_targets(result: AuditResult, cell: AttackCell) -> list[str]:
    """List the targets that count in an attack's ATR: those that are neither its sources nor defended."""
    return [name for name in cell.scores if name not in cell.white_box and not result.models[name].defends]


def _name(result: AuditResult, cell: AttackCell) -> str:
    """Name an attack, with its sources if the audit has several sets of them."""
    source_sets = {tuple(each.sources) for each in result.attacks if each.is_ours}
    if cell.sources and len(source_sets) > 1:
        return f"{cell.name} from {', '.join(cell.sources)}"
    return cell.name
