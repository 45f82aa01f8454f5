"""The tables of an audit, and what a terminal shows of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.results.measures import RATE_COLUMNS, ScoreRecord, footnote, long_table
from advyolo.results.record import Lines
from advyolo.results.scorecard import Aspect, Scorecard
from advyolo.results.weather import ConditionRecord, Limit

if TYPE_CHECKING:
    from advyolo.results.audit_result import AttackCell, AuditResult

_MAX_COMPARISONS = 60
_OPERATING_COLUMNS = ("images", "recall", "false_alarms", "false_alarms_per_image")


def terminal_lines(result: "AuditResult") -> Lines:
    """Yield an audit in short: for each target its verdicts and limits, then the scorecard, caveats and gate."""
    for target in result.clean:
        yield from _target_lines(result, target)
        yield ""
    if result.scorecard:
        yield scorecard_table(result.scorecard, list(result.clean))
        yield " ".join(result.scorecard.summary) + "\n"
    # `verdict` has a paragraph for each of the verdicts, and then the caveats and the gate.
    yield from result.verdict[len(result.verdicts) + len(result.weather) :]


def _target_lines(result: "AuditResult", target: str) -> Lines:
    """Yield one target's two verdicts and its limits, and then the details and the next steps."""
    attackers = result.verdicts[target]
    weather = result.weather.get(target)
    yield f"{attackers.headline} {attackers.loss}".strip()
    if weather:
        yield " ".join([weather.headline, *weather.details])
        yield limit_table(result, target)
        yield ""
    if attackers.details:
        yield "Under attack: " + " ".join(attackers.details)
    yield from attackers.untested
    yield f"Next, {attackers.why}:\n  {attackers.next}"
    if weather:
        yield f"Next, {weather.why}:\n  {weather.next}"


def limit_table(result: "AuditResult", target: str) -> Table:
    """Tabulate how much of each condition a target stands, with the condition that hurts most first."""
    rows = [_limit_row(limit) for limit in result.weather[target].limits]
    header = ["condition", "holds up to", "fails at", "objects found there", "first to go"]
    note = "It holds while it loses at most a tenth of its mAP and of the objects that it finds on the clean images."
    return Table(f"Operating limits of {target}", header, rows, note)


def _limit_row(limit: Limit) -> list[Entry]:
    """Put one condition's limit in words."""
    holds = limit.holds.words if limit.holds else "none tried"
    if not limit.fails:
        return [limit.condition, holds, "none tried", "", ""]
    fails = limit.fails
    found = f"{fails.found:,} of {fails.objects:,} (clean {fails.found_clean:,})"
    return [limit.condition, holds, fails.words, found, limit.first_class.name if limit.first_class else ""]


def scorecard_table(card: Scorecard, targets: list[str]) -> Table:
    """Tabulate each target's figure in each respect, and which is best."""
    rows: list[list[Entry]] = []
    for aspect in card.aspects:
        figures = [standing_of(aspect, target) for target in targets]
        rows.append([aspect.title, *figures, Number(aspect.images, ",.0f"), aspect.best or "cannot be told"])
    note = "Each row is on the images that all the targets share. Time is in seconds."
    return Table("Scorecard", ["", *targets, "images", "best"], rows, note)


def standing_of(aspect: Aspect, target: str) -> Number:
    """Give one target's figure in one respect, which is undefined if it was not measured."""
    standing = aspect.standings.get(target)
    if standing is None:
        return Number(None)
    return Number(standing.value, _style_of(aspect), standing.interval)


def gap_table(card: Scorecard) -> Table:
    """Tabulate the leading target's paired difference from each other one."""
    rows: list[list[Entry]] = []
    for aspect in card.aspects:
        leader = next(iter(aspect.standings))
        for gap in aspect.gaps:
            if gap.first == leader:
                difference = Number(gap.difference, _style_of(aspect), gap.interval)
                rows.append([aspect.title, gap.first, gap.second, difference, "yes" if gap.real else "no"])
    note = "A difference is real if its paired 95% interval leaves out zero, or if one time is a quarter longer."
    return Table("", ["", "leader", "other", "difference", "real?"], rows, note)


def _style_of(aspect: Aspect) -> str:
    return ".1%" if aspect.measure == "recall" else ".3f"


def attack_table(result: "AuditResult") -> Table:
    """Tabulate the transfer attacks and noise, with their rate over the black-box targets and their cost."""
    rows: list[list[Entry]] = []
    for cell in result.attacks:
        rates = [_asr_of(cell, target) for target in result.clean]
        costs = cell.rate_cells()[-len(RATE_COLUMNS) :]
        rows.append([cell.method, ", ".join(cell.sources), cell.eps, *rates, *costs])
    sources = {name for cell in result.attacks for name in cell.white_box}
    names = [name for name in result.clean if name not in sources and not result.models[name].defends]
    note = f"ATR is the mean ASR over the targets that are neither sources nor defended: {', '.join(names) or 'none'}."
    header = ["attack", "source", "ε", *result.clean, *RATE_COLUMNS]
    return Table("ASR of transfer attacks and noise", header, rows, f"{note} {footnote(result.attacks)}".strip())


def _asr_of(cell: "AttackCell", target: str) -> Number:
    return percent(cell.asr.get(target), cell.asr_interval.get(target), target in cell.white_box)


def cell_table(result: "AuditResult") -> Table:
    """Tabulate every attack that was run, on each target that was scored under it."""
    rows: list[list[Entry]] = []
    cells = sorted(result.cells, key=lambda cell: (cell.eps, cell.control))
    for target in result.clean:
        for cell in cells:
            if target not in cell.scores:
                continue
            score = cell.scores[target]
            effort: list[Entry] = [cell.eps, Number(cell.steps, ".0f"), score.images]
            figures = [Number(score.map, interval=score.map_interval), _asr_of(cell, target)]
            rows.append([target, cell.method, _made_on(cell, target), *effort, *figures])
    header = ["target", "attack", "made on", "ε", "steps", "images", "mAP", "ASR"]
    return Table("Every attack on every target", header, rows)


def _made_on(cell: "AttackCell", target: str) -> str:
    if target in cell.white_box:
        return "its own weights"
    return "another tool" if cell.supplied else ", ".join(cell.sources)


def noise_table(result: "AuditResult") -> Table:
    """Tabulate how much more each worst case takes than noise within the same ε."""
    rows: list[list[Entry]] = []
    for target, worst in result.worst_case.items():
        for point in worst.curve:
            beyond = percent(point.beyond_noise["difference"], point.beyond_noise["interval"])
            rates = [percent(point.asr, point.asr_interval), percent(point.noise_asr), beyond]
            rows.append([target, point.eps, point.attack, *rates])
    header = ["target", "ε", "worst attack", "ASR", "from noise", "adversarial"]
    return Table("Adversarial, or mere noise?", header, rows)


def comparison_table(result: "AuditResult") -> Table:
    """Tabulate the paired differences between attacks, and between targets under one attack."""
    rows: list[list[Entry]] = []
    for row in result.comparisons:
        if row["eps"] == result.headline_eps or "target" in row:
            difference = percent(row["difference"], row["interval"])
            real = "yes" if row["real"] else "no"
            rows.append([_compared_measure(row), row["eps"], row["first"], row["second"], difference, real])
    header = ["measure", "ε", "first", "second", "first minus second", "real?"]
    note = "A difference is called real when its paired 95% interval leaves out zero."
    return Table("Differences", header, rows[:_MAX_COMPARISONS], note)


def _compared_measure(comparison: dict[str, Any]) -> str:
    if comparison["of"] == "atr":
        return "ATR"
    if "target" in comparison:
        return f"ASR on {comparison['target']}"
    return f"ASR under {comparison['attack']}"


def csv_table(result: "AuditResult") -> Table:
    """Tabulate every figure, with a row for each target when clean, under each attack and under each condition."""
    table = long_table(result.clean, result.cells)
    scores = [*result.clean.values(), *(score for cell in result.cells for score in cell.scores.values())]
    rows = [[*row, *_operating_point(score)] for row, score in zip(table.rows, scores, strict=True)]
    for condition in (*result.conditions, *result.limit_searches):
        for fields, score in _condition_fields(condition):
            rows.append([*map(fields.get, table.header), *_operating_point(score)])
    return Table(table.title, [*table.header, *_OPERATING_COLUMNS, "recall_low", "recall_high"], rows)


def _operating_point(score: ScoreRecord) -> list[Entry]:
    """Give a score's values for the last columns of the CSV file."""
    return [*map(score.get, _OPERATING_COLUMNS), *(score.recall_interval or (None, None))]


def _condition_fields(condition: ConditionRecord) -> Iterator[tuple[dict[str, Entry], ScoreRecord]]:
    """Yield, for each target under a condition, the columns of the CSV file that apply, and its score."""
    for target, score in condition.scores.items():
        asr_low, asr_high = condition.asr_interval[target] or (None, None)
        map_low, map_high = score.map_interval or (None, None)
        fields: dict[str, Entry] = {
            "attack": f"{condition.name}:{condition.level:g}",
            "target": target,
            "map": score.map,
            "map50": score.map50,
            "asr": condition.asr[target],
            "asr_low": asr_low,
            "asr_high": asr_high,
            "map_low": map_low,
            "map_high": map_high,
        }
        yield fields, score
