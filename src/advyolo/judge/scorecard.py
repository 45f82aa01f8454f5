"""The scorecard of several targets: which is best at what, judged on the images that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from advyolo.judge.checks import LEAST_IMAGES
from advyolo.judge.doubts import Cause, doubts_on_attacks, doubts_on_weather
from advyolo.judge.evidence import Evidence, evidence_of
from advyolo.judge.worst_case import budgets_tried, worst_case
from advyolo.metrics.rates import Estimate
from advyolo.results.audit_result import AuditResult
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import ScoreRecord
from advyolo.results.scorecard import Aspect, Gap, Scorecard, Standing

_REALLY_SLOWER = 1.25  # times; a timing has no interval, and a busy machine moves it by less than this
_LEAST_LEAD = 0.01  # of mAP or recall: to keep 0.002 where another keeps 0.001 is not to be better
_MEASURES = {"map": "mAP", "recall": "recall"}

Scores = Mapping[str, Sequence[ScoreRecord]]  # for each target, the scores over which its figure is the mean


def scorecard(result: AuditResult) -> Scorecard | None:
    """Compare an audit's targets when clean, in weather, under each attacker and in time. One target has no card."""
    if len(result.clean) < 2:
        return None
    evidence = {target: evidence_of(result, target) for target in result.clean}
    aspects = []
    for subject, words, measure, scores in _subjects(list(evidence.values())):
        # The scores of earlier releases have no recall.
        if scores and all(score.get(measure) is not None for own in scores.values() for score in own):
            aspect = _accuracy(result, subject, f"{_MEASURES[measure]} {words}", measure, scores)
            doubt = _doubt_on(evidence[aspect.best], subject) if aspect.best else None
            if doubt:
                aspect.update(best=None, undecided=f"{aspect.best} leads, but {doubt}")
            aspects.append(aspect)
    seconds = {target: time for target, time in result.seconds_per_image.items() if time is not None}
    if seconds:
        aspects.append(_time(result, seconds))
    return Scorecard(aspects=aspects, summary=list(_summary(aspects)))


def _subjects(every: Sequence[Evidence]) -> Iterator[tuple[str, str, str, Scores]]:
    """Yield what there is to compare: its subject, that in words, a measure, and each target's scores."""
    for measure in _MEASURES:
        yield "clean", "on clean images", measure, {each.target: [each.clean.score] for each in every}
    for measure in _MEASURES:
        yield "weather", "in weather, on average", measure, _under_shared_conditions(every)
    eps = every[0].headline_eps
    for knows in Knowledge:
        worst = {}
        for evidence in every:
            case = worst_case(evidence.attacks, knows, eps)
            if case and eps in budgets_tried(evidence.attacks, knows):
                worst[evidence.target] = case
        words = f"against {knows.attacker}, at ε = {eps}"
        yield knows.value, words, "map", {target: [case.by_map.score] for target, case in worst.items()}
        yield knows.value, words, "recall", {target: [case.by_objects.score] for target, case in worst.items()}


def _under_shared_conditions(every: Sequence[Evidence]) -> Scores:
    """Give each target's scores under the levels of conditions at which all the targets were measured."""
    by_target = {}
    for evidence in every:
        by_target[evidence.target] = {
            (each.condition.name, each.condition.level): each.score for each in evidence.conditions
        }
    shared = sorted(set.intersection(*map(set, by_target.values())))
    if not shared:
        return {}
    return {target: [scores[level] for level in shared] for target, scores in by_target.items()}


def _accuracy(result: AuditResult, subject: str, title: str, measure: str, scores: Scores) -> Aspect:
    """Compare the targets' mAP or recall on the images that all their scores share, by paired resamples."""
    every = [score for own in scores.values() for score in own]
    smallest = min(every, key=lambda score: score.images)
    are_paired = all(score.pairs_with(smallest) for score in every)
    estimates = {}
    for target, own in scores.items():
        images = smallest.images if are_paired else min(score.images for score in own)
        parts = [score.estimate_on(images) if measure == "map" else score.recall_estimate_on(images) for score in own]
        estimates[target] = Estimate.mean(parts)
    ranked = sorted(estimates, key=lambda target: -(estimates[target].value or 0))
    standings = {name: Standing(value=estimates[name].value, interval=estimates[name].interval(0)) for name in ranked}
    gaps = []
    if not result.dataset.labelled:
        undecided: str | None = "without labels, each is compared only with itself"
    elif not are_paired:
        undecided = "their input sizes cut the scenes into different tiles"
    else:
        for first, second in combinations(ranked, 2):
            gaps.append(Gap(first=first, second=second, **estimates[first].minus(estimates[second])))
        undecided = _why_undecided(result, ranked, gaps, _LEAST_LEAD)
    return Aspect(
        subject=subject,
        measure=measure,
        title=title,
        images=smallest.images if are_paired else None,
        standings=standings,
        gaps=gaps,
        best=None if undecided else ranked[0],
        undecided=undecided,
    )


def _doubt_on(leader: Evidence, subject: str) -> str | None:
    """Say why a leader's figure may flatter it, as when the attack on it was cut short or failed a check."""
    if leader.clean.score.images_with_objects < LEAST_IMAGES:
        return f"on fewer than {LEAST_IMAGES} images with objects"
    if subject in ("clean", "weather"):
        doubts = doubts_on_weather(leader)
    else:
        doubts = doubts_on_attacks(replace(leader, knows=Knowledge(subject)), leader.headline_eps)
    causes = {doubt.cause for doubt in doubts}
    if Cause.TOO_LITTLE_EFFORT in causes:
        return "that attacker's full attack was not run on it"
    if Cause.UNFINISHED in causes:
        return "the audit has not finished"
    return "a check on its test failed" if Cause.CHECK_FAILED in causes else None


def _time(result: AuditResult, seconds: Mapping[str, float]) -> Aspect:
    """Compare the time that the targets take to detect in one image."""
    ranked = sorted(seconds, key=lambda target: seconds[target])
    gaps = []
    for first, second in combinations(ranked, 2):
        is_real = seconds[second] > _REALLY_SLOWER * seconds[first]
        difference = seconds[first] - seconds[second]
        gaps.append(Gap(first=first, second=second, difference=difference, interval=None, real=is_real))
    undecided = _why_undecided(result, ranked, gaps, least_lead=0)
    return Aspect(
        subject="time",
        measure="seconds",
        title="time an image",
        images=None,
        standings={target: Standing(value=seconds[target], interval=None) for target in ranked},
        gaps=gaps,
        best=None if undecided else ranked[0],
        undecided=undecided,
    )


def _why_undecided(result: AuditResult, ranked: Sequence[str], gaps: Sequence[Gap], least_lead: float) -> str | None:
    """Say why the first of the `ranked` targets is not shown to be the best, or give None if it is."""
    unmeasured = [target for target in result.clean if target not in ranked]
    if unmeasured:
        return f"not measured on {', '.join(unmeasured)}"
    leads = [gap for gap in gaps if gap.first == ranked[0]]
    close = [gap.second for gap in leads if not gap.real or abs(gap.difference or 0) < least_lead]
    if close:
        return f"{ranked[0]} is not clearly ahead of {', '.join(close)}"
    return None


def _summary(aspects: Sequence[Aspect]) -> Iterator[str]:
    """Yield a sentence for each target that is best at something, and one for all that cannot be told."""
    titles: dict[str | None, list[str]] = {}
    for aspect in aspects:
        titles.setdefault(aspect.best, []).append(aspect.title)
    undecided = titles.pop(None, [])
    for target, won in titles.items():
        yield f"{target} is best in {'; '.join(won)}."
    if undecided and titles:
        yield "In all else it cannot be told which is best."
    elif undecided:
        yield "It cannot be told that any of them is best at anything."
