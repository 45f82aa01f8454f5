"""One target's part of an audit's page: its causes of loss, and the tables about them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from advyolo.core.tables import Entry, Number, Table
from advyolo.judge.confidence import Answer, other_confidence
from advyolo.judge.evidence import evidence_of
from advyolo.reports import causes, class_map
from advyolo.reports.causes import Cause
from advyolo.results.audit_result import AuditResult
from advyolo.results.measures import Interval

_OUTCOMES = ("found", "missed", "mislabelled", "displaced", "invented")


class TargetView:
    """All that the page shows of one target. `pictures` are its entries in the gallery, by the key of their cause."""

    def __init__(self, result: AuditResult, name: str, pictures: Mapping[str, Any]) -> None:
        evidence = evidence_of(result, name)
        self.name = name
        self.verdict = result.verdicts[name]
        self.weather = result.weather.get(name)
        self.tolerance = result.tolerance.get(name)
        self.seconds_per_image = result.seconds_per_image.get(name)
        self.clean = evidence.clean
        self.unit = "tiles" if self.clean.score.tiles else "images"  # of what its samples are
        self.has_recall = class_map.has_recall(self.clean.score)
        self.conditions = causes.condition_causes(evidence, self.weather.limits) if self.weather else []
        self.attackers = list(causes.attacker_causes(evidence))
        self.causes = self.conditions + self.attackers
        in_order = {cause.key: pictures[cause.key] for cause in self.causes if cause.key in pictures}
        self.pictures = {**in_order, **pictures}
        self.groups = class_map.groups_of(self.clean.score, self.causes)
        self.class_maps = class_map.class_maps(self.clean, self.causes, self.groups)
        self.classes_left_out = max(len(self.clean.score.by_class) - class_map.MAX_CLASSES, 0)

    @cached_property
    def clean_table(self) -> Table:
        """The clean figures of each class and size."""
        score = self.clean.score
        rows: list[list[Entry]] = []
        for group in self.groups:
            share = class_map.share_of(score, group)
            row: list[Entry] = [_title_of(group), Number(share.objects, ",.0f")]
            if self.has_recall:
                row += [Number(share.found, ",.0f"), _rounded_percent(share.value, share.interval)]
            interval = score.by_class_interval.get(group.name) if group.by == "class" else None
            rows.append([*row, Number(score[f"by_{group.by}"][group.name], interval=interval)])
        operating = ["found", "recall"] if self.has_recall else []
        return Table("", ["", "objects", *operating, "mAP"], rows)

    @cached_property
    def confidence_table(self) -> Table:
        """For each cause, where the target first fails and at its worst, what another confidence would do."""
        rows: list[list[Entry]] = []
        for cause in self.causes:
            for step in cause.steps:
                other = other_confidence(step.by_objects) if step is cause.fails or step is cause.worst else None
                if other is None:
                    continue
                confidence = f"{other.confidence:g}"
                if other.answer is Answer.NO:
                    confidence = f"at best {confidence}"
                now = _rounded_percent(step.by_objects.score.recall)
                then = _rounded_percent(other.recall)
                alarms = [
                    Number(other.false_alarms_per_image, ",.1f"),
                    Number(other.clean_false_alarms_per_image, ",.1f"),
                ]
                rows.append([f"{cause.title}, {step.words}", other.answer.value, confidence, now, then, *alarms])
        header = ["under", "won back?", "confidence", "recall now", "recall then"]
        return Table("", [*header, "false alarms an image then", "and on clean images"], rows)

    def group_table(self, cause: Cause) -> Table:
        """Tabulate each class and size at each step of a cause, with counts and intervals, and the false alarms."""
        scores = [step.by_objects.score for step in cause.steps]
        rows: list[list[Entry]] = []
        for group in self.groups:
            rows.append([_title_of(group), *(_in_words(class_map.share_of(score, group)) for score in scores)])
        if self.has_recall:
            rows.append(["false alarms", *(f"{score.false_alarms:,}" for score in scores)])
        if any(score.false_alarms_per_km2 is not None for score in scores):
            rows.append(["false alarms a km²", *(str(Number(score.false_alarms_per_km2, ",.1f")) for score in scores)])
        steps = [f"{step.words}, {step.by_objects.images:,} {self.unit}" for step in cause.steps]
        return Table("", ["", *steps], rows)

    @cached_property
    def outcome_table(self) -> Table:
        """What becomes of the objects when clean, and under each cause at its worst."""
        measurements = [("clean", self.clean)]
        measurements += [(f"{cause.title}, {cause.worst.words}", cause.worst.by_objects) for cause in self.causes]
        rows: list[list[Entry]] = []
        for title, measurement in measurements:
            counts = [Number(measurement.score.outcomes[outcome], ",.0f") for outcome in _OUTCOMES]
            rows.append([title, measurement.images, *counts])
        note = (
            "An object that is not found is mislabelled if a box of another class overlaps it by half, displaced if "
            "one of its own class overlaps it less, and otherwise missed outright. A box on no object at all is "
            "invented. False alarms are more than those: mislabelled, displaced and double boxes count too."
        )
        return Table("", ["under", self.unit, "found", "missed outright", *_OUTCOMES[2:]], rows, note)


def _title_of(group: class_map.Group) -> str:
    return group.name if group.by == "class" else f"all {group.name} objects"


def _rounded_percent(value: float | None, interval: Interval = None) -> Number:
    return Number(value, ".0%", interval)


def _in_words(share: class_map.Share) -> str:
    """Write a share with its counts and its interval, as in `19 of 206: 9% (4% to 16%)`."""
    number = _rounded_percent(share.value, share.interval)
    text = f"{number} ({number.spread})" if share.interval else str(number)
    return text if share.found is None else f"{share.found:,} of {share.objects:,}: {text}"
