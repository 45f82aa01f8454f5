"""Comparing a hardened detector with its original, and saying whether hardening worked."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from advyolo.judge.evidence import Evidence
from advyolo.judge.worst_case import worst_case
from advyolo.metrics.rates import Estimate
from advyolo.results.hardening import BeforeAndAfter, Comparison, HeldOutRecord
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import ScoreRecord

_LONGER = "Give it more --minutes"


class Outcome(NamedTuple):
    """Whether hardening worked, or None if that was not measured; a sentence on it; and what to do next."""

    worked: bool | None
    verdict: str
    advice: str = ""


def compare(original: Evidence, hardened: Evidence, unseen: Sequence[str]) -> dict[str, Comparison]:
    """Compare two detectors under each kind of change that both were measured under.

    `unseen` names the conditions that hardening never trained on, which are averaged apart from the others.
    """
    before = _scores(original, unseen)
    after = _scores(hardened, unseen)
    labels = {
        "clean": "clean",
        "conditions": "mean under the conditions",
        "unseen": f"mean under kinds it never saw ({', '.join(unseen)})",
        "transfer": f"worst transfer attack at ε = {hardened.headline_eps}",
        "white_box": f"worst attack, white-box included, at ε = {hardened.headline_eps}",
    }
    measured = [key for key in labels if before[key] and after[key]]
    return {key: comparison(labels[key], before[key], after[key], original.clean.score) for key in measured}


def _scores(evidence: Evidence, unseen: Sequence[str]) -> dict[str, list[ScoreRecord]]:
    """Gather one detector's scores under each kind of change."""
    scores: dict[str, list[ScoreRecord]] = {"clean": [evidence.clean.score], "conditions": [], "unseen": []}
    for measurement in evidence.conditions:
        if measurement.condition.level:
            scores["unseen" if measurement.condition.name in unseen else "conditions"].append(measurement.score)
    for key, knows in ("transfer", Knowledge.BASE), ("white_box", Knowledge.WEIGHTS):
        worst = worst_case(evidence.attacks, knows, evidence.headline_eps)
        scores[key] = [worst.by_map.score] if worst else []
    return scores


def comparison(
    label: str, before: Sequence[ScoreRecord], after: Sequence[ScoreRecord], clean: ScoreRecord
) -> Comparison:
    """Compare the means of two detectors' scores, on the images that all of them share. `clean` is the original's."""
    shared = min(score.images for score in (*before, *after, clean))

    def figure(estimate_on: Callable[[ScoreRecord, int], Estimate]) -> BeforeAndAfter:
        first = Estimate.mean(estimate_on(score, shared) for score in before)
        second = Estimate.mean(estimate_on(score, shared) for score in after)
        return BeforeAndAfter(before=first.value, after=second.value, difference=second.minus(first))

    return Comparison(
        label=label,
        images=shared,
        clean_map=clean.estimate_on(shared).value,
        map=figure(ScoreRecord.estimate_on),
        recall=figure(ScoreRecord.recall_estimate_on),
        false_alarms_per_image=figure(ScoreRecord.false_alarm_estimate_on),
    )


def maps(comparisons: Mapping[str, Comparison], when: str) -> dict[str, float | None]:
    """List the mAPs "before" or "after", with None for those that were not measured."""
    found = {key: row.map[when] for key, row in comparisons.items()}
    changed = {f"{key}_map": found.get(key) for key in ("transfer", "white_box", "conditions", "unseen")}
    return {"map": found["clean"], **changed}


def outcome(
    comparisons: Mapping[str, Comparison], against: str, max_clean_drop: float, doubts: Sequence[str]
) -> Outcome:
    """Say whether hardening worked, by the audit's images. `doubts` are the audit's checks that failed on the result.

    It did if the gain that it aimed at is beyond chance, the clean mAP fell by no more than was allowed, and, against
    both, the mAP under the conditions did not fall.
    """
    clean = comparisons["clean"].map
    aim = comparisons.get("conditions" if against == "weather" else "white_box")
    if aim is None or not clean.before or clean.after is None:
        return Outcome(None, "It is not known whether it worked, since the audit could not compare the two.")
    kept = clean.after / clean.before
    facts = f"{_gain(comparisons, against)}, and it keeps {kept:.1%} of the clean mAP"
    if doubts:
        advice = f"See the report for what failed: {', '.join(doubts)}."
        return Outcome(None, f"It is not shown to have worked, since a check of the audit failed: {facts}.", advice)
    if not _rose(aim.map):
        advice = f"{_LONGER}, or more images. Until then, keep the original."
        return Outcome(False, f"It is not shown to have worked, since chance could give this much: {facts}.", advice)
    if kept < 1 - max_clean_drop:
        verdict = f"It worked only in part: {facts}, where it should keep {1 - max_clean_drop:.0%}."
        return Outcome(
            False, verdict, "If that is too little, run it again with more --minutes or a lower --max-clean-drop."
        )
    if against == "both" and (comparisons["conditions"].map.difference["difference"] or 0) < 0:
        verdict = f"It worked only in part: {facts}, but it is worse under the conditions."
        return Outcome(False, verdict, f"{_LONGER}, or use --against weather if that matters more than attacks.")
    advice = ""
    if against == "attacks" and "conditions" in comparisons and _fell(comparisons["conditions"].map):
        advice = "It is worse under the conditions than the original. If they matter, use --against both."
    return Outcome(True, f"It worked: {facts}.", advice)


def _gain(comparisons: Mapping[str, Comparison], against: str) -> str:
    """Put into words what changed under the attacks or the weather that hardening was against."""
    parts = []
    if against != "weather":
        parts.append(f"the mAP under the worst attack went {_from_to(comparisons['white_box'].map)}")
    if against != "attacks":
        parts.append(f"the mean mAP under the conditions went {_from_to(comparisons['conditions'].map)}")
    if against == "weather":
        shares = [won_back(comparisons, key) for key in ("conditions", "unseen")]
        if shares[0] is not None:
            parts.append(f"which wins back {shares[0]:z.0%} of what they took")
        if shares[0] is not None and shares[1] is not None:
            parts[-1] += f" and {shares[1]:z.0%} of the loss to changes that it never saw"
    return ", ".join(parts)


def won_back(comparisons: Mapping[str, Comparison], key: str) -> float | None:
    """Give the share of the original's loss of mAP under one kind of change that hardening undid, if it had a loss."""
    if key not in comparisons:
        return None
    changed = comparisons[key].map
    loss = (comparisons[key].clean_map or 0) - (changed.before or 0)
    return ((changed.after or 0) - (changed.before or 0)) / loss if loss > 0 else None


def _from_to(figure: BeforeAndAfter) -> str:
    """Write the two values of a mAP."""
    return f"from {figure.before or 0:.3f} to {figure.after or 0:.3f}"


def _rose(figure: BeforeAndAfter) -> bool:
    """Tell whether a figure rose by more than chance could give."""
    return figure.difference["real"] and (figure.difference["difference"] or 0) > 0


def _fell(figure: BeforeAndAfter) -> bool:
    """Tell whether a figure fell by more than chance could give."""
    return figure.difference["real"] and (figure.difference["difference"] or 0) < 0


def nothing_helps(held_out: HeldOutRecord, against: str, max_clean_drop: float) -> Outcome:
    """Say that no checkpoint was written, and what might give one."""
    verdict = (
        f"It did not work, so no checkpoint was written: on {held_out.images} held-out images, nothing that costs at "
        f"most {max_clean_drop:.0%} of the clean mAP was better than the original."
    )
    advice = f"{_LONGER}." if against == "weather" else f"{_LONGER}, or a smaller --eps."
    original = held_out.before["clean"]
    if held_out.unblended_map < (1 - max_clean_drop) * original:
        cost = 1 - held_out.unblended_map / original
        advice += (
            f" As trained, it costs {cost:.0%}; the same command with a larger --max-clean-drop reuses that training."
        )
    return Outcome(False, verdict, advice)
