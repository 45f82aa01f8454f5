"""An audit's report: the page, the CSV file and a Markdown summary."""

from pathlib import Path
from typing import Any

from markupsafe import Markup

from advyolo.core.files import write
from advyolo.core.parsing import read_json
from advyolo.core.tables import markdown_text
from advyolo.reports.figures import Line, inline, line_chart
from advyolo.reports.pages import write_page
from advyolo.results import audit_tables as tables, verdict
from advyolo.results.audit_result import RUNGS, AuditResult
from advyolo.results.measures import accuracy_table, reader_notes

_TONES = {verdict.BROKEN: "bad", verdict.PARTLY: "weak", verdict.ROBUST: "good", verdict.UNKNOWN: "unknown"}
_COLOURS = {"data": 0, "base": 1, "weights": 3, "noise": 7}


def write_audit_report(folder: Path, result: AuditResult) -> list[Path]:
    page, table, summary = (folder / name for name in ("report.html", "results.csv", "summary.md"))
    breakdowns = (tables.class_table, tables.outcome_table, tables.size_table)
    gallery = read_json(folder / "gallery.json")
    write_page(
        page,
        "audit",
        results=result,
        tones=_TONES,
        attackers=verdict.ATTACKERS,
        caveats=list(verdict.caveats(result)),
        gate=list(verdict.gate_lines(result)),
        curves={name: _curves(result, name) for name in result.clean},
        main=[accuracy_table(result.clean), tables.threat_table(result)],
        conditions=result.condition_tables(),
        breakdowns={name: [make(result, name) for make in breakdowns] for name in result.clean},
        evidence=[
            make(result)
            for make in (tables.cell_table, tables.attack_table, tables.noise_table, tables.comparison_table)
        ],
        gallery=gallery["targets"] if "targets" in gallery else _released_gallery(gallery),
    )
    write(table, tables.csv_table(result).csv())
    write(summary, _summary(result))
    return [page, table, summary]


def _curves(result: AuditResult, target: str) -> Markup:
    clean = result.clean[target]
    start = (0, clean.map, clean.map_interval)
    lines = []
    for rung in RUNGS:
        if points := [(t.eps, t.map, t.map_interval) for t in result.threats if (t.target, t.knows) == (target, rung)]:
            lines.append(Line(f"knows {rung}", [start, *points], _COLOURS[rung]))
    noisy = [(p.eps, (clean.map or 0) * (1 - (p.noise_asr or 0)), None) for p in result.worst_case[target].curve]
    lines.append(Line("noise", [start, *noisy], _COLOURS["noise"], dashed=True))
    return inline(line_chart(lines, "ε (grey levels of 255)", "mAP"))


def _released_gallery(gallery: dict[str, Any]) -> dict[str, Any]:
    """That of 0.1.0: one set of JPEG previews for all targets, whose boxes have no outcomes."""

    def item(old: dict[str, Any], target: str) -> dict[str, Any]:
        panels = [
            {
                "caption": f"{state}: {count} found",
                "image": old[state]["image"],
                "boxes": [box | {"fate": "label"} for box in old["truth"]]
                + [box | {"fate": "extra"} for box in old[state]["detections"][target]],
            }
            for state, count in zip(("clean", "attacked"), old["found"][target], strict=True)
        ]
        panels.append({"caption": "the change, magnified", "image": old["perturbation"], "boxes": []})
        return {"id": old["id"], "size": old["size"], "is_part": False, "type": "jpeg", "panels": panels}

    return {t: gallery | {"items": [item(old, t) for old in gallery["items"]]} for t in gallery["items"][0]["found"]}


def _summary(result: AuditResult) -> str:
    parts = [f"## Robustness audit: {markdown_text(result.dataset.name)}"]
    parts += [f"**{markdown_text(line)}**" for line in verdict.gate_lines(result)]
    for said in result.verdicts.values():
        parts.append(f"**{markdown_text(said.headline)}** {markdown_text(' '.join([said.loss, *said.details]))}")
        parts.append("\n".join(f"- {markdown_text(line)}" for line in said.untested))
        parts.append(f"Next, {said.why}:\n> {markdown_text(said.next)}")
    remarks = [*verdict.caveats(result), *reader_notes(result.dataset.skipped)]
    parts += ["\n".join(f"- {markdown_text(line)}" for line in remarks), tables.threat_table(result).markdown()]
    return "\n\n".join(filter(None, parts))
