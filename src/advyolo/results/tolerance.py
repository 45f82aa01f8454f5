"""What an audit's conditions add up to. They never enter the adversarial worst case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.results.measures import Interval, ScoreRecord
from advyolo.results.record import Record

_TENTH = 0.1


class ConditionRecord(Record):
    """`value` is the level in its physical `unit`, a template, and `at_zero` that of level 0; a user's own has none."""

    id: str
    name: str
    level: float
    value: float | None
    at_zero: float | None
    unit: str
    asr: dict[str, float | None]
    asr_interval: dict[str, Interval]
    scores: dict[str, ScoreRecord]

    def words(self, value: float | None = None) -> str:
        return self.unit.format(f"{self.value if value is None else value:.3g}") if self.unit else "as given"


class Tolerance(Record):
    """For one target. `tenth_at` has the conditions worst first, each with the value that takes a tenth of the mAP.

    `rpc` is DOTA-C's relative performance under corruption: the mean mAP50 under the conditions, over the clean one.
    """

    rpc: float | None
    mean_map: float
    tenth_at: dict[str, float | None]


def tolerance(conditions: Sequence[ConditionRecord], target: str, clean: ScoreRecord) -> Tolerance:
    scores = [row.scores[target] for row in conditions if row.level] or [clean]
    kinds = sorted(_by_name(conditions).values(), key=lambda rows: -fmean(row.asr[target] or 0 for row in rows))
    return Tolerance(
        rpc=fmean(score.map50 or 0 for score in scores) / clean.map50 if clean.map50 else None,
        mean_map=fmean(score.map or 0 for score in scores),
        tenth_at={rows[0].name: _tenth_at(rows, target) for rows in kinds},
    )


def sentence(conditions: Sequence[ConditionRecord], target: str) -> str:
    worst = max(conditions, key=lambda row: row.asr[target] or 0)
    return f"Of weather and sensors, {worst.name} ({worst.words()}) takes the most: {worst.asr[target] or 0:z.0%}."


def missed(conditions: Sequence[ConditionRecord], target: str, most: float) -> Iterator[str]:
    if not conditions:  # their stage is still to come
        return
    if (rate := (worst := max(conditions, key=lambda row: row.asr[target] or 0)).asr[target]) is None:
        yield f"{target}: its loss under conditions is undefined, since its clean mAP is zero"
    elif rate > most:
        yield f"{target}: ASR is {rate:.3f} under {worst.name} ({worst.words()}), over the limit of {most}"


def condition_table(conditions: Sequence[ConditionRecord], target: str, summary: Tolerance) -> Table:
    by_name = _by_name(conditions)
    rows = list[list[Entry]]()
    for name, tenth in summary.tenth_at.items():
        for row in by_name[name]:
            score = row.scores[target]
            first = row is by_name[name][0]
            gone = "" if not (first and row.unit) else "beyond these" if tenth is None else row.words(tenth)
            lost = percent(row.asr[target], row.asr_interval[target])
            rows.append([name * first, row.words(), Number(score.map, interval=score.map_interval), lost, gone])
    note = f"Relative performance under corruption (rPC), the mean mAP50 over the clean one: {percent(summary.rpc)}."
    return Table(
        f"Conditions on {target}, worst first",
        ["condition", "level", "mAP", "lost", "a tenth is gone near"],
        rows,
        note,
    )


def _by_name(conditions: Sequence[ConditionRecord]) -> dict[str, list[ConditionRecord]]:
    groups = defaultdict(list)
    for row in sorted(conditions, key=lambda row: row.level):
        groups[row.name].append(row)
    return groups


def _tenth_at(rows: Sequence[ConditionRecord], target: str) -> float | None:
    """Interpolated between the levels."""
    curve = [(rows[0].at_zero, 0.0), *((row.value, row.asr[target] or 0) for row in rows)]
    for (start, before), (end, after) in pairwise(curve):
        if after >= _TENTH and start is not None and end is not None:
            return start + (end - start) * (_TENTH - before) / (after - before)
    return None
