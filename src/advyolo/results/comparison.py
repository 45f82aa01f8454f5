"""Two audits side by side."""

from collections.abc import Iterator
from typing import Any

from advyolo.core.errors import require
from advyolo.core.tables import Entry, Number, Table, markdown_text
from advyolo.results.audit_result import RUNGS, AuditResult
from advyolo.results.measures import CellRecord, Interval, ScoreRecord
from advyolo.results.record import Lines, Record, Shown

Attackers = frozenset[tuple[Any, ...]]


class Change(Record):
    """`real` is None where the runs differ in more than the detector, and `unpaired` then says in what."""

    target: str
    attack: str
    eps: int
    first: float | None
    second: float | None
    difference: float | None
    interval: Interval
    real: bool | None
    unpaired: str | None


class Comparison(Shown):
    """`differences` has each setting that differs, with its two values."""

    runs: list[str]
    differences: dict[str, list[Any]]
    changes: list[Change]
    max_drop: float | None
    missed: list[str]
    markdown: str = ""

    def tables(self) -> list[Table]:
        settings = [[name, *(str(value)[:64] for value in values)] for name, values in self.differences.items()]
        changes: list[list[Entry]] = [
            [
                *(row[key] for key in ("target", "attack", "eps")),
                Number(row.first),
                Number(row.second),
                Number(row.difference, interval=row.interval),
                f"unknown: other {row.unpaired}" if row.unpaired else "yes" if row.real else "no",
            ]
            for row in self.changes
        ]
        note = (
            "A change is called real when images and attacker are the same, and its paired 95% interval leaves out 0."
        )
        return [
            Table("Settings that differ", ["setting", *self.runs], settings),
            Table("mAP in two runs", ["target", "attack", "ε", *self.runs, "change", "real?"], changes, note),
        ]

    def gate_lines(self) -> Iterator[str]:
        yield from (f"Threshold missed: {miss}." for miss in self.missed)
        if self.max_drop is not None and not self.missed:
            judged = f"{sum(not row.unpaired for row in self.changes)} of {len(self.changes)} figures"
            yield f"Gate passed: {judged} could be compared, and none really fell by more than {self.max_drop}."

    def lines(self) -> Lines:
        yield from self.tables()
        yield from self.gate_lines()


def compare(first: AuditResult, second: AuditResult, runs: list[str], max_drop: float | None) -> Comparison:
    """The mAP of each target in both runs: clean, under each attack that they share, and in the worst case.

    Targets pair up by name or, where no name is shared, by position. On the same images the runs' resamples are the
    same, so the interval of the change is paired.
    """
    pairs = [(name, name) for name in first.clean if name in second.clean]
    if not pairs and len(first.clean) == len(second.clean):
        pairs = list(zip(first.clean, second.clean, strict=True))
    require(pairs, "the two runs have no target in common")
    paired = first.dataset.sha256 == second.dataset.sha256
    changes = list[Change]()
    missed = list[str]()
    if max_drop is not None:
        require(0 <= max_drop <= 1, "--max-drop is a difference of mAP, 0 to 1")
        require(not (first.pending or second.pending), "--max-drop needs two finished audits")
        require(paired, "--max-drop needs two audits of the same images and labels")
        missed += [f"{name}: is not in the second audit" for name in first.clean if name not in dict(pairs)]
    failed = [check.name for check in second.checks if check.passed is False and check.name != "enough-images"]
    doubts = [f"the second audit failed the check {name}" for name in failed]
    for ours, theirs in pairs:
        start = len(changes)
        before = _scores(first, ours)
        after = _scores(second, theirs)
        for attack, eps in (key for key in before if key in after):
            (old, attackers) = before[attack, eps]
            (new, later) = after[attack, eps]
            unpaired = "images" if not paired else "attackers" if attackers != later else None
            gap = new.estimate.minus(old.estimate) | ({"interval": None, "real": None} if unpaired else {})
            names = {"target": ours if ours == theirs else f"{ours} → {theirs}", "attack": attack, "eps": eps}
            changes.append(Change.parse({**names, "first": old.map, "second": new.map, **gap, "unpaired": unpaired}))
        if max_drop is not None:
            one = first.models[ours]
            other = second.models[theirs]
            missed += _drops(changes[start:], max_drop, is_same=one.sha256 is not None and one == other, doubts=doubts)
    a = dict(_settings(first))
    b = dict(_settings(second))
    differences = {name: [a.get(name), b.get(name)] for name in a | b if a.get(name) != b.get(name)}
    result = Comparison(runs=runs, differences=differences, changes=changes, max_drop=max_drop, missed=missed)
    tables = [table.markdown() for table in result.tables() if table.rows]
    result["markdown"] = "\n".join([*tables, *map(markdown_text, result.gate_lines())])
    return result


def _drops(changes: list[Change], most: float, is_same: bool, doubts: list[str]) -> Iterator[str]:
    """Where the detector changed, what could not be judged does not pass."""
    for row in changes:
        if -(row.difference or 0) > most and (row.real or not (row.interval or is_same)):
            doubt = (
                ""
                if row.real
                else f", and {'other attackers keep' if row.unpaired else 'one image keeps'} that from being judged"
            )
            fall = f"mAP fell from {row.first:.3f} to {row.second:.3f}"
            yield f"{row.target}: {fall} ({row.attack}, ε = {row.eps}){doubt}"
    if not is_same:
        doubts = doubts + ["the audits share no budget"] * (not any(row.eps for row in changes))
        yield from (f"{changes[0].target}: its robustness cannot be compared, since {doubt}" for doubt in doubts)


def _scores(result: AuditResult, target: str) -> dict[tuple[str, int], tuple[ScoreRecord, Attackers]]:
    """Each figure, with the attackers behind it."""
    scores: dict[tuple[str, int], tuple[ScoreRecord, Attackers]] = {("clean", 0): (result.clean[target], frozenset())}
    faced: list[tuple[int, Any]] = []
    for kind, label in (("attacks", ""), ("white_box", ", white-box"), ("adaptive", ", adaptive")):
        for cell in (cell for cell in result[kind] if target in cell.scores):
            name = cell.name + label
            attacker = _attacker(result, cell, target)
            name += f", from {', '.join(cell.sources)}" * ((name, cell.eps) in scores)
            scores[name, cell.eps] = cell.scores[target], frozenset([attacker])
            faced += [(cell.eps, attacker)] * (RUNGS.index(cell.rung(target)) <= RUNGS.index(result.knows))
    for row in result.conditions:
        drawn = row.value, result.settings["seed"], not row.unit and object()
        scores[f"{row.name}, {row.words()}", 0] = row.scores[target], frozenset([drawn])
    for point in result.worst_case[target].curve if result.worst_case[target].knows else ():
        attackers = frozenset(attacker for eps, attacker in faced if eps <= point.eps)
        scores["worst case", point.eps] = result.worst(target, point.eps).scores[target], attackers
    return scores


def _attacker(result: AuditResult, cell: CellRecord, target: str) -> tuple[Any, ...]:
    """A source in memory has no hash, so it equals no other; nor does an attack that is not ours."""
    plain = (name.rpartition("+")[0] if name not in result.models else name for name in cell.sources)
    sources = tuple("itself" if name == target else result.models[name].sha256 or object() for name in plain)
    seen = result.settings.get("region"), result.dataset.imgsz, result.dataset.tiled_images
    unknown = cell.custom or cell.supplied
    return cell.name, cell.version, cell.steps, cell.mu, cell.seed, sources, seen, unknown and object()


def _settings(result: AuditResult) -> Iterator[tuple[str, Any]]:
    hidden = (
        "command",
        "attacks",
        "targets",
        "sources",
        "data",
        "version",
        "precision",
        "framing",
    )  # these stand elsewhere
    yield from (
        (name, value) for name, value in result.settings.items() if name not in hidden and value not in ([], None)
    )
    yield "conditions", len(result.conditions)
    yield "sources", ", ".join(result.sources)
    for cell in (cell for cell in result.cells if cell.is_ours):
        yield f"attack {cell.name}", f"version {cell.version}, {cell.steps} steps, μ = {cell.mu}"
    for group in ("dataset", "versions", "hardware"):
        yield from ((f"{group} {name}", value) for name, value in result[group].items() if name != "skipped")
    for name, model in result.models.items():
        role = "target" if name in result.clean else "source"
        yield f"{role} {name}", f"{(model.sha256 or 'in memory')[:12]} at {model.imgsz} px"
