"""Adding to an audit's results all that follows from its measurements."""

from collections.abc import Iterator

from advyolo.judge import gate
from advyolo.judge.differences import differences
from advyolo.judge.evidence import Evidence, evidence_of
from advyolo.judge.limits import tolerance
from advyolo.judge.measurement import Origin
from advyolo.judge.scorecard import scorecard
from advyolo.judge.verdict import attacker_in_words, verdict
from advyolo.judge.weather import weather_verdict
from advyolo.judge.worst_case import Worst, budgets_tried, halving_bracket, strongest_tried, worst_case
from advyolo.metrics.rates import Difference
from advyolo.results.audit_result import AuditResult, Point, Threat, Verdict, WorstCase
from advyolo.results.knowledge import Knowledge
from advyolo.results.weather import WeatherVerdict


def assess(result: AuditResult) -> AuditResult:
    """Fill in an audit's threats, worst cases, gate and verdicts from its measurements, and return it."""
    every = [evidence_of(result, target) for target in result.clean]
    in_weather = [evidence for evidence in every if evidence.conditions]
    result["comparisons"] = differences(result)
    result["threats"] = [threat for evidence in every for threat in _threats(evidence)]
    result["worst_case"] = {evidence.target: _worst_case(evidence) for evidence in every}
    result["tolerance"] = {evidence.target: tolerance(evidence) for evidence in in_weather}
    if thresholds := gate.Thresholds.recorded_in(result.settings):
        result["missed"] = [reason for evidence in every for reason in gate.missed(evidence, thresholds)]
        result["gate"] = "missed" if result.missed else "passed"
    elif result.missed:  # 0.1.0 recorded its misses, but not its thresholds
        result["gate"] = "missed"
    result["verdicts"] = {evidence.target: verdict(result, evidence) for evidence in every}
    result["weather"] = {evidence.target: weather_verdict(result, evidence) for evidence in in_weather}
    result["scorecard"] = scorecard(result)
    paragraphs = [*map(_attack_paragraph, result.verdicts.values()), *map(_weather_paragraph, result.weather.values())]
    result["verdict"] = [*paragraphs, *caveats(result), *gate_lines(result)]
    return result


def caveats(result: AuditResult) -> Iterator[str]:
    """Yield what a reader must know about the test itself."""
    if result.superseded:
        yield "Out of date: a later run began in this folder and has not finished. These figures are the earlier run's."
    elif result.pending:
        yield f"Unfinished. Still to come: {'; '.join(result.pending)}."
    if result.cut_short:
        yield f"The time ran out before the end of: {'; '.join(result.cut_short)}."
    if result.written_by:
        yield (
            f"advyolo {result.written_by} ran this audit. It is judged here by today's stricter rules, "
            "and its results.json keeps the verdict of that release."
        )
    if not result.dataset.labelled:
        yield (
            "The images have no labels. Each target is compared with its own confident detections on the clean "
            "images, so the figures measure agreement, not accuracy."
        )
    for finding in result.findings:
        yield f"Check failed: {finding}"
    passed = sum(check.passed is True for check in result.checks)
    failed = sum(check.passed is False for check in result.checks)
    not_run = [check.name for check in result.checks if check.passed is None]
    names = f" ({', '.join(not_run)})" if not_run else ""
    yield f"Checks on the test: {passed} passed, {failed} failed, {len(not_run)} not run{names}."


def gate_lines(result: AuditResult) -> Iterator[str]:
    """Yield why the gate was missed, or what it has shown."""
    for reason in result.missed:
        yield f"Threshold missed: {reason}."
    if result.gate == "passed":
        thresholds = gate.Thresholds.recorded_in(result.settings)
        largest_eps = max(result.settings["eps"], default=0)
        phrases = gate.in_words(thresholds, attacker_in_words(result, result.knows), largest_eps)
        yield f"Gate passed: {'; '.join(phrases)}."


def _threats(evidence: Evidence) -> Iterator[Threat]:
    """Yield the worst result of each attacker, at each ε at which it attacked."""
    for knows in Knowledge:
        for eps in budgets_tried(evidence.attacks, knows):
            if worst := worst_case(evidence.attacks, knows, eps):
                yield _threat(evidence.target, knows, eps, worst)


def _threat(target: str, knows: Knowledge, eps: int, worst: Worst) -> Threat:
    """Record one attacker's worst case within one ε."""
    by_map = worst.by_map
    by_objects = worst.by_objects
    noisiest = max(by_map.score, by_objects.score, key=lambda score: score.false_alarms_per_image or 0)
    return Threat(
        target=target,
        knows=knows,
        eps=eps,
        attack=by_map.name,
        images=by_map.images,
        map=by_map.score.map,
        map_interval=by_map.score.map_interval,
        asr=by_map.asr.value,
        asr_interval=by_map.asr.interval,
        objects=by_objects.objects,
        found_clean=by_objects.undefended.outcomes["found"],
        found=by_objects.found,
        hidden=by_objects.hidden.value,
        hidden_interval=by_objects.hidden.interval,
        recall=by_objects.score.recall,
        recall_interval=by_objects.score.recall_interval,
        false_alarms_per_image=noisiest.false_alarms_per_image,
        false_alarms_per_image_interval=noisiest.false_alarms_per_image_interval,
    )


def _worst_case(evidence: Evidence) -> WorstCase:
    """Record the attacker faced at each budget, and the ε at which it halves the mAP."""
    tried = strongest_tried(evidence.attacks, evidence.knows)
    noises = [attack for attack in evidence.attacks if attack.origin is Origin.NOISE]
    curve = []
    for eps in evidence.budgets:
        worst = worst_case(evidence.attacks, evidence.knows, eps)
        noise = worst_case(noises, Knowledge.DATA, eps)
        if worst and noise:
            threat = _threat(evidence.target, tried or Knowledge.DATA, eps, worst)
            beside_noise = {"noise_asr": noise.by_map.asr.value, "beyond_noise": _beyond_noise(worst, noise)}
            curve.append(Point.parse(threat | beside_noise | {"white_box": worst.by_map.white_box}))
    stands_at, halves_at = halving_bracket(evidence.attacks, tried) if tried else (0, None)
    return WorstCase(knows=tried, curve=curve, halving_eps=halves_at, halving_bracket=[stands_at, halves_at])


def _beyond_noise(worst: Worst, noise: Worst) -> Difference:
    """Return how much more ASR an attack has than noise, on the images that they share."""
    shared = min(worst.by_map.images, noise.by_map.images)
    clean = worst.by_map.clean.estimate_on(shared)
    attack_asr = worst.by_map.score.estimate_on(shared).lost_from(clean)
    noise_asr = noise.by_map.score.estimate_on(shared).lost_from(clean)
    return attack_asr.minus(noise_asr)


def _attack_paragraph(said: Verdict) -> str:
    text = " ".join(filter(None, [said.headline, said.loss, *said.details]))
    return "\n".join([text, *said.untested, f"Next, {said.why}:\n  {said.next}"])


def _weather_paragraph(said: WeatherVerdict) -> str:
    limits = [f"  {limit.sentence}" for limit in said.limits]
    return "\n".join([" ".join([said.headline, *said.details]), *limits, f"Next, {said.why}:\n  {said.next}"])
