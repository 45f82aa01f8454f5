"""An audit's verdict, in words for someone who knows nothing of attacks."""

import shlex
from collections.abc import Iterator

from advyolo.core.tables import Number
from advyolo.results import ladder, tolerance
from advyolo.results.advice import next_command
from advyolo.results.audit_result import RUNGS, AuditResult, Point, Verdict, worst_cell

ATTACKERS = {
    "data": "an attacker who has only images like yours",
    "base": "an attacker who has public pretrained weights",
    "weights": "an attacker who has its weights",
}
BROKEN = "not robust"
PARTLY = "only partly robust"
ROBUST = "robust"
UNKNOWN = "not shown to be robust"
_BROKEN_FROM, _ROBUST_UP_TO = 0.5, 0.2  # shares of the mAP, or of the objects found
_LEAST_HELP = 0.05  # of the clean mAP
_LIMITS = {
    "max_asr": "ASR at most {} up to ε = {eps}, against {who}",
    "min_map": "mAP at least {} up to ε = {eps}, against {who}",
    "max_condition_asr": "ASR at most {} under the conditions",
}


def assess(result: AuditResult) -> AuditResult:
    """Add all that follows from the cells. Those of release 0.1.0 will do, whose gate stays as it was."""
    result["threats"] = [threat for target in result.clean for threat in ladder.threats(result.cells, target)]
    result["worst_case"] = {target: ladder.worst_case(result, target) for target in result.clean}
    summarised = result.clean.items() if result.conditions else ()
    result["tolerance"] = {name: tolerance.tolerance(result.conditions, name, clean) for name, clean in summarised}
    limits = [result.settings.get(name) for name in _LIMITS]
    gated = any(limit is not None for limit in limits)
    result["missed"] = list(ladder.missed(result, *limits) if gated else result.missed)
    result["gate"] = "missed" if result.missed else "passed" if gated else None
    result["verdicts"] = {target: _verdict(result, target) for target in result.clean}
    result["verdict"] = [*map(_paragraph, result.verdicts.values()), *caveats(result), *gate_lines(result)]
    return result


def caveats(result: AuditResult) -> Iterator[str]:
    """About the test itself."""
    if result.pending:
        yield f"Unfinished: on {result.dataset.images} images so far. Still to come: {'; '.join(result.pending)}."
    if not result.dataset.labelled:
        yield (
            "The images have no labels. Each target is compared with its own confident detections on the clean "
            "images, so the figures measure agreement, not accuracy."
        )
    yield from (f"Check failed: {finding}" for finding in result.findings)
    counts = [[check.name for check in result.checks if check.passed is state] for state in (True, False, None)]
    not_run = f" ({', '.join(counts[2])})" * bool(counts[2])
    yield "Checks on the test: {} passed, {} failed, {} not run{}.".format(*map(len, counts), not_run)


def gate_lines(result: AuditResult) -> Iterator[str]:
    yield from (f"Threshold missed: {miss}." for miss in result.missed)
    if result.gate == "passed":
        where = {"eps": max(result.settings["eps"]), "who": _attacker(result, result.knows)}
        held = [
            words.format(limit, **where)
            for name, words in _LIMITS.items()
            if (limit := result.settings[name]) is not None
        ]
        yield f"Gate passed: {'; '.join(held)}."


def _attacker(result: AuditResult, rung: str) -> str:
    region = result.settings.get("region")
    return ATTACKERS[rung] + f" and may change only the {region}" * bool(region)


def _paragraph(verdict: Verdict) -> str:
    said = " ".join([verdict.headline, verdict.loss, *verdict.details])
    return "\n".join([said, *verdict.untested, f"Next, {verdict.why}:\n  {verdict.next}"])


def _verdict(result: AuditResult, target: str) -> Verdict:
    case = result.worst_case[target]
    eps = result.headline_eps
    point = next(point for point in case.curve if point.eps == eps)
    fate = _fate(result, point)
    defence = _defence(result, target)
    top = fate == UNKNOWN or result.worst(target).supplied
    against = _attacker(result, result.knows if top or not case.knows else case.knows)
    against += f", up to ε = {eps}" * (fate in (ROBUST, PARTLY))
    against = against if case.knows or top else "mere noise"
    why, command = next_command(result, target, is_weak=fate in (BROKEN, PARTLY))
    return Verdict(
        fate=fate,
        headline=f"{target} is {fate} against {against}.",
        loss=_loss(result, point),
        details=[*_details(result, point), *([defence[1]] if defence else [])] if point.asr is not None else [],
        untested=list(_untested(result, target)),
        defence=defence[0] if defence else None,
        next=shlex.join(["advyolo", *command]),
        why=why,
    )


def _fate(result: AuditResult, point: Point) -> str:
    """Objects count too: an attack may sink every score under the operating confidence, and leave their order."""
    plain = result.models[point.target].defends or point.target  # what a defence itself loses is lost too
    clean = result.clean[plain].outcomes
    hit = result.worst(point.target).scores[point.target].outcomes
    hidden, invented = (
        change / max(clean["found"], 1)
        for change in (clean["found"] - hit["found"], hit["invented"] - clean["invented"])
    )
    if point.asr is not None and max(point.asr, hidden) >= _BROKEN_FROM:
        return BROKEN
    unsound = result.pending or not point.eps or any(check.passed is False for check in result.checks)
    if unsound or not point.asr_interval or result.worst_case[point.target].knows != result.knows:
        return UNKNOWN
    return ROBUST if max(point.asr_interval[1], hidden, invented) <= _ROBUST_UP_TO else PARTLY


def _loss(result: AuditResult, point: Point) -> str:
    if point.asr is None:
        return "It finds nothing right on the clean images, so its robustness cannot be measured: ASR is undefined."
    clean, hit = (score[point.target].outcomes for score in (result.clean, result.worst(point.target).scores))
    objects = sum(clean[outcome] for outcome in ("found", "mislabelled", "displaced", "missed"))
    knows = result.worst_case[point.target].knows
    changer = "noise" if not knows else "that attacker" if knows == result.knows else ATTACKERS[knows]
    changer = f"the attack {worst.name}" if (worst := result.worst(point.target)).supplied else changer
    return (
        f"When {changer} moves each pixel by at most {point.eps} of 255, the detector finds {hit['found']:,} of "
        f"{objects:,} objects and invents {hit['invented']:,}. On clean images it finds {clean['found']:,} and invents "
        f"{clean['invented']:,}."
    )


def _details(result: AuditResult, point: Point) -> Iterator[str]:
    target = point.target
    case = result.worst_case[point.target]
    spread = f" ({Number(None, '.0%', point.asr_interval).spread})" if point.asr_interval else ""
    yield (
        f"Its accuracy (mAP) goes from {result.clean[target].map:.3f} to {point.map:.3f}, a loss of {point.asr:z.0%}"
        f"{spread}; noise alone takes {max(point.noise_asr or 0, 0):.0%}."
    )
    kept, fallen = case.halving_bracket
    if fallen:
        yield f"Its mAP halves {f'between ε = {kept} and {fallen}' if kept else f'below ε = {fallen}'}."
    elif kept:
        yield f"That attacker did not halve its mAP up to ε = {kept}, the most that was tried."
    for threat in result.threats:
        if (threat.target, threat.eps) == (target, point.eps) and threat.knows != case.knows:
            yield f"{ATTACKERS[threat.knows].capitalize()} takes {threat.asr:z.0%}."
    for cell in (cell for cell in result.attacks if cell.supplied):
        yield f"The images {cell.name} move pixels by up to {cell.eps}, and take {cell.asr[target]:z.0%}."
    if result.conditions:
        yield tolerance.sentence(result.conditions, target)


def _defence(result: AuditResult, target: str) -> tuple[str, str] | None:
    """It helps if, against the same attacker, it leaves really and materially more mAP."""
    plain = result.models[target].defends
    if not plain or not (clean := result.clean[plain].map):
        return None
    knows = result.worst_case[target].knows or RUNGS[0]
    ours, theirs = (worst_cell(result.cells, name, knows, result.headline_eps).scores[name] for name in (target, plain))
    gain = ours.estimate.minus(theirs.estimate)
    helps = result.worst_case[target].knows and gain["real"] and (gain["difference"] or 0) >= _LEAST_HELP * clean
    word = "helps" if helps else "does not help"
    cost = 1 - (result.clean[target].map or 0) / clean
    return word, (
        f"The defence {word}: under attack the mAP is {ours.map:.3f} with it and {theirs.map:.3f} without, and it "
        f"costs {max(cost, 0):.0%} of the clean mAP."
    )


def _untested(result: AuditResult, target: str) -> Iterator[str]:
    measured = {threat.knows for threat in result.threats if threat.target == target}
    for rung in (rung for rung in RUNGS[::-1] if rung not in measured):
        reason = result.untested.get(target, {}).get(rung)
        yield f"Not tested: {ATTACKERS[rung]}{f'; {reason}' if reason else ''}."
    if result.models[target].imgsz < result.dataset.imgsz and not result.dataset.tiled_images:
        yield "Not tested: attacks at its own input size, which is below another target's; audit it alone for those."
    if not result.conditions and not result.pending:
        yield "Not tested: weather and sensors."
