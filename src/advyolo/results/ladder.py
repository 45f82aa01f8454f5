"""What an audit's cells add up to: each attacker's curve, the worst case, the halving ε, and the gate."""

from collections.abc import Iterator, Sequence

from advyolo.results import tolerance
from advyolo.results.audit_result import RUNGS, AuditResult, Point, Threat, WorstCase, worst_cell
from advyolo.results.measures import CellRecord


def threats(cells: Sequence[CellRecord], target: str) -> list[Threat]:
    """For each attacker and ε that ran. Noise, or another tool's images, alone measure no attacker."""
    ran = {(RUNGS.index(cell.rung(target)), cell.eps) for cell in cells if target in cell.scores and cell.is_ours}
    return [_threat(cells, target, RUNGS[rung], eps) for rung, eps in sorted(ran)]


def strongest(found: Sequence[Threat], knows: str) -> str | None:
    """The highest rung that was measured, up to `knows`."""
    measured = {threat.knows for threat in found}
    return next((rung for rung in RUNGS[RUNGS.index(knows) :: -1] if rung in measured), None)


def halving_bracket(found: Sequence[Threat], rung: str | None) -> tuple[int, int | None]:
    """The highest ε known to leave over half of the mAP, and the lowest known not to."""
    rates = {threat.eps: threat.asr for threat in found if threat.knows == rung and threat.asr is not None}
    fallen = min((eps for eps, rate in rates.items() if rate >= 0.5), default=None)
    return max((eps for eps, rate in rates.items() if rate < 0.5), default=0), fallen


def worst_case(result: AuditResult, target: str) -> WorstCase:
    found = [threat for threat in result.threats if threat.target == target]
    rung = strongest(found, result.knows)
    curve = []
    for eps in sorted({cell.eps for cell in result.attacks if cell.control}):
        worst = result.worst(target, eps)
        clean = result.clean[target].estimate
        noise = worst_cell([cell for cell in result.cells if cell.control], target, RUNGS[0], eps)
        rates = (cell.scores[target].estimate.lost_from(clean) for cell in (worst, noise))
        point = Point(
            **_threat(result.cells, target, result.knows, eps),
            white_box=target in worst.white_box,
            noise_asr=noise.asr[target],
            beyond_noise=next(rates).minus(next(rates)),
        )
        point["knows"] = rung or RUNGS[0]
        curve.append(point)
    kept, fallen = halving_bracket(found, rung)
    return WorstCase(knows=rung, curve=curve, halving_eps=fallen, halving_bracket=[kept, fallen])


def missed(
    result: AuditResult, max_asr: float | None, min_map: float | None, max_condition_asr: float | None
) -> Iterator[str]:
    """Why a gate does not pass. What was not measured, or was measured unsoundly, does not."""
    for target, case in result.worst_case.items():
        worst = case.curve[-1]
        under = f"under {worst.attack} at ε = {worst.eps}"
        if max_asr is not None and worst.asr is None:
            yield f"{target}: ASR is undefined, since its clean mAP is zero"
        elif max_asr is not None and (worst.asr or 0) > max_asr:
            yield f"{target}: ASR is {worst.asr:.3f} {under}, over the limit of {max_asr}"
        if min_map is not None and (worst.map or 0) < min_map:
            yield f"{target}: mAP is {worst.map or 0:.3f} {under}, under the limit of {min_map}"
        if max_condition_asr is not None:
            yield from tolerance.missed(result.conditions, target, max_condition_asr)
        if case.knows != result.knows and (max_asr, min_map) != (None, None):
            lower = f"; --knows {case.knows} gates on the strongest that was" if case.knows else ""
            yield f"{target}: the attacker who knows `{result.knows}` was not measured{lower}"
    yield from (f"the check {check.name} failed" for check in result.checks if check.passed is False)
    if result.pending:
        yield "the audit has not finished"


def _threat(cells: Sequence[CellRecord], target: str, knows: str, eps: int) -> Threat:
    cell = worst_cell(cells, target, knows, eps)
    return Threat(
        target=target,
        knows=knows,
        eps=eps,
        attack=cell.name,
        map=cell.scores[target].map,
        map_interval=cell.scores[target].map_interval,
        asr=cell.asr[target],
        asr_interval=cell.asr_interval[target],
    )
