"""The tables of an audit."""

from itertools import product
from typing import TYPE_CHECKING

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.results.measures import RATE_COLUMNS, ScoreRecord, footnote, long_table

if TYPE_CHECKING:
    from advyolo.results.audit_result import AuditResult

_MOST_CLASSES = 200
_MOST_COMPARISONS = 60


def threat_table(result: "AuditResult") -> Table:
    rows: list[list[Entry]] = [
        [t.target, t.knows, t.eps, Number(t.map, interval=t.map_interval), percent(t.asr, t.asr_interval), t.attack]
        for t in result.threats
    ]
    note = "ASR is the share of the clean mAP that is lost. Each row includes weaker attackers and smaller ε."
    return Table("The worst from each attacker", ["target", "attacker knows", "ε", "mAP", "ASR", "attack"], rows, note)


def attack_table(result: "AuditResult") -> Table:
    rows = [[row.method, ", ".join(row.sources), row.eps, *row.rate_cells()] for row in result.attacks]
    sources = {name for row in result.attacks for name in row.white_box}
    names = [name for name in result.clean if name not in sources and not result.models[name].defends]
    note = f"ATR is the mean ASR over the targets that are neither sources nor defended: {', '.join(names) or 'none'}."
    header = ["attack", "source", "ε", *result.clean, *RATE_COLUMNS]
    return Table("ASR of transfer attacks and noise", header, rows, f"{note} {footnote(result.attacks)}".strip())


def cell_table(result: "AuditResult") -> Table:
    rows: list[list[Entry]] = [
        [
            name,
            cell.method,
            "its own weights" if name in cell.white_box else ", ".join(cell.sources) or "another tool" * cell.supplied,
            cell.eps,
            Number(cell.steps, ".0f"),
            Number(cell.scores[name].map, interval=cell.scores[name].map_interval),
            percent(cell.asr[name], cell.asr_interval[name]),
        ]
        for name in result.clean
        for cell in sorted(result.cells, key=lambda cell: (cell.eps, cell.control))
        if name in cell.scores
    ]
    return Table("Every attack on every target", ["target", "attack", "made on", "ε", "steps", "mAP", "ASR"], rows)


def noise_table(result: "AuditResult") -> Table:
    rows: list[list[Entry]] = [
        [
            name,
            point.eps,
            point.attack,
            percent(point.asr, point.asr_interval),
            percent(point.noise_asr),
            percent(point.beyond_noise["difference"], point.beyond_noise["interval"]),
        ]
        for name, worst in result.worst_case.items()
        for point in worst.curve
    ]
    header = ["target", "ε", "worst attack", "ASR", "from noise", "adversarial"]
    return Table("Adversarial, or mere noise?", header, rows)


def comparison_table(result: "AuditResult") -> Table:
    rows: list[list[Entry]] = [
        [
            "ATR"
            if row["of"] == "atr"
            else f"ASR on {row['target']}"
            if "target" in row
            else f"ASR under {row['attack']}",
            row["eps"],
            row["first"],
            row["second"],
            percent(row["difference"], row["interval"]),
            "yes" if row["real"] else "no",
        ]
        for row in result.comparisons
        if row["eps"] == result.headline_eps or "target" in row
    ]
    header = ["measure", "ε", "first", "second", "first minus second", "real?"]
    note = "A difference is called real when its paired 95% interval leaves out zero."
    return Table("Differences", header, rows[:_MOST_COMPARISONS], note)


def class_table(result: "AuditResult", target: str) -> Table:
    """The hardest hit first."""
    clean = result.clean[target]
    worst = result.worst(target).scores[target]
    lost = {name: (before or 0) - (worst.by_class[name] or 0) for name, before in clean.by_class.items()}
    rows: list[list[Entry]] = [
        [
            name,
            Number(clean.objects.get(name), ",.0f"),
            *(Number(s.by_class[name], interval=s.by_class_interval.get(name)) for s in (clean, worst)),
            Number(lost[name]),
        ]
        for name in sorted(lost, key=lambda name: -lost[name])[:_MOST_CLASSES]
    ]
    return Table(
        "Classes, by mAP lost",
        ["class", "objects", "clean", "attacked", "lost"],
        rows,
        "A class in under three images has no interval.",
    )


def size_table(result: "AuditResult", target: str) -> Table:
    clean = result.clean[target]
    worst = result.worst(target).scores[target]
    rows: list[list[Entry]] = [[size, Number(ap), Number(worst.by_size[size])] for size, ap in clean.by_size.items()]
    note = "Small is under 32² px and large is over 96² px, in the original image."
    return Table("mAP by size", ["size", "clean", "attacked"], rows, note)


def outcome_table(result: "AuditResult", target: str) -> Table:
    scores = result.clean[target], result.worst(target).scores[target]
    kinds = ("found", "missed", "mislabelled", "displaced", "invented")
    rows: list[list[Entry]] = [[kind, *(Number(score.outcomes[kind], ",.0f") for score in scores)] for kind in kinds]
    if scores[0].outcomes["empty_images"]:
        rows.append(["false alarms per empty image", *map(_false_alarms, scores)])
    return Table(f"Objects at confidence {result.settings['confidence']}", ["outcome", "clean", "attacked"], rows)


def _false_alarms(score: ScoreRecord) -> Number:
    return Number(score.outcomes["false_alarms"] / score.outcomes["empty_images"], ".1f")


def csv_table(result: "AuditResult") -> Table:
    """With a row for each condition and target too, in the columns that apply."""
    table = long_table(result.clean, result.cells)
    rows = list[list[Entry]]()
    for row, name in product(result.conditions, result.clean):
        score = row.scores[name]
        rate = (row.asr[name], *(row.asr_interval[name] or (None, None)))
        figures: list[Entry] = [f"{row.name}:{row.level}", "", name, "", score.map, score.map50, *rate]
        rows.append([*figures, *[None] * (len(table.header) - len(figures) - 2), *(score.map_interval or (None, None))])
    return Table(table.title, table.header, [*table.rows, *rows])
