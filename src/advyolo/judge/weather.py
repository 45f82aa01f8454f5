"""A target's verdict on weather and sensors. Conditions never enter the verdict on attacks, nor attacks this one."""

from functools import reduce

from advyolo.judge.advice import after_weather
from advyolo.judge.doubts import doubts_on_weather
from advyolo.judge.evidence import Evidence
from advyolo.judge.fate import Fate, fate_of
from advyolo.judge.figure import Figure
from advyolo.judge.limits import first_class, limits
from advyolo.results.audit_result import AuditResult
from advyolo.results.weather import WeatherVerdict


def fate_in_weather(evidence: Evidence) -> Fate:
    """Judge a target by the condition that takes most, as it is judged by the worst attack."""
    loss = reduce(Figure.larger, [condition.loss for condition in evidence.conditions])
    invented = max(condition.invented for condition in evidence.conditions)
    return fate_of(loss, invented, doubts_on_weather(evidence))


def weather_verdict(result: AuditResult, evidence: Evidence) -> WeatherVerdict:
    """Give the verdict of a target that was scored under conditions, with its operating limits."""
    fate = fate_in_weather(evidence)
    step = after_weather(result, evidence, fate)
    details = []
    if fate is Fate.NOT_SHOWN:
        doubts = doubts_on_weather(evidence)
        details += [f"That is because {doubt.reason}." for doubt in doubts[:1]]
    details += _worst_condition(evidence)
    return WeatherVerdict(
        fate=fate,
        headline=f"{evidence.target} is {fate} to weather and sensors, at the levels that were tried.",
        details=details,
        limits=limits(evidence),
        next=step.command.to_command(),
        why=step.why,
    )


def _worst_condition(evidence: Evidence) -> list[str]:
    """Say which condition hurts most, and what is then left."""
    worst = max(evidence.conditions, key=lambda condition: condition.loss.value or 0)
    if worst.asr.value is None:
        return []
    sentence = (
        f"Of the conditions, {worst.label} hurts most: it takes {worst.asr.value:z.0%} of the mAP, and the detector "
        f"finds {worst.found:,} of {worst.objects:,} objects in {worst.images:,} images, instead of "
        f"{worst.clean.outcomes['found']:,}."
    )
    suffering = first_class(worst)
    if suffering and len(worst.clean.found_by_class) > 1:
        sentence += f" Of {suffering.found_clean:,} found as {suffering.name}, {suffering.found:,} are left."
    return [sentence]
