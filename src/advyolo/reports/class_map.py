"""The map of classes and sizes against causes: what is left of each under every condition and attacker."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from advyolo.judge.measurement import Measurement
from advyolo.reports.causes import Cause
from advyolo.results.measures import Interval, ScoreRecord

_FEW_OBJECTS = 10
MAX_CLASSES = 60
_COLUMNS_IN_A_MAP = 13  # as many as a phone's width holds


class Group(NamedTuple):
    """Some of the objects: those of one class, or of one size. `by` is "class" or "size"."""

    by: str
    name: str


class Share(NamedTuple):
    """A group's recall in one score. Where an earlier release recorded none, it is the mAP, and has no counts."""

    value: float | None
    interval: Interval
    found: int | None
    objects: int | None

    @property
    def has_few_objects(self) -> bool:
        """Whether too few objects are found for a loss of them to say much."""
        count = self.objects if self.found is None else self.found
        return count is not None and count < _FEW_OBJECTS


class Cell(NamedTuple):
    """A group's `share` under one change, and the part of its clean share that is `lost`, from 0 to 1.

    It `is_uncertain` if few of the group's objects are found on the clean images.
    """

    share: Share
    lost: float
    is_uncertain: bool


class Row(NamedTuple):
    """One step of a cause, with a cell for each column."""

    words: str
    cells: list[Cell]


@dataclass(frozen=True)
class ClassMap:
    """Its columns, and for the clean images and each cause a title with its rows."""

    columns: list[Group]
    blocks: list[tuple[str, list[Row]]]


def has_recall(score: ScoreRecord) -> bool:
    """Tell whether a score has recall and false alarms, which releases before 0.3.0 did not record."""
    return score.false_alarms is not None


def share_of(score: ScoreRecord, group: Group) -> Share:
    """Look up one class's or one size's figure in a score."""
    by, name = group
    if not has_recall(score):
        if by == "size":
            return Share(score.by_size.get(name), None, None, None)
        return Share(score.by_class.get(name), score.by_class_interval.get(name), None, score.objects.get(name))
    objects = score.objects if by == "class" else score.objects_by_size
    return Share(
        value=score[f"recall_by_{by}"].get(name),
        interval=score[f"recall_by_{by}_interval"].get(name),
        found=score[f"found_by_{by}"].get(name, 0),
        objects=objects.get(name, 0),
    )


def groups_of(clean: ScoreRecord, causes: Sequence[Cause]) -> list[Group]:
    """List the classes that have objects, and then the sizes.

    The class that loses most over all causes comes first, but those with few objects come after all the others.
    """
    measurements = [step.by_objects for cause in causes for step in cause.steps]

    def place(group: Group) -> tuple[bool, float]:
        mean_loss = fmean([_cell(measurement, group).lost for measurement in measurements] or [0])
        return share_of(clean, group).has_few_objects, -mean_loss

    classes = sorted((Group("class", name) for name in clean.by_class), key=place)
    sizes = [Group("size", name) for name, value in clean.by_size.items() if value is not None]
    return classes[:MAX_CLASSES] + sizes


def class_maps(clean: Measurement, causes: Sequence[Cause], groups: list[Group]) -> list[ClassMap]:
    """Make the map, cut into several where there are more columns than fit across a page."""
    maps = []
    for start in range(0, len(groups), _COLUMNS_IN_A_MAP):
        columns = groups[start : start + _COLUMNS_IN_A_MAP]
        blocks = [("clean", [_row("", clean, columns)])]
        for cause in causes:
            blocks.append((cause.title, [_row(step.words, step.by_objects, columns) for step in cause.steps]))
        maps.append(ClassMap(columns, blocks))
    return maps


def _row(words: str, measurement: Measurement, columns: list[Group]) -> Row:
    return Row(words, [_cell(measurement, group) for group in columns])


def _cell(measurement: Measurement, group: Group) -> Cell:
    """Set a group's figure under a change against its figure on the same images when they are clean."""
    share = share_of(measurement.score, group)
    clean = share_of(measurement.clean, group)
    if share.value is None or not clean.value:
        return Cell(share, 0, clean.has_few_objects)
    return Cell(share, max(1 - share.value / clean.value, 0), clean.has_few_objects)
