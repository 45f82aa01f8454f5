"""An audit's report: the page, the CSV file and a Markdown summary."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from advyolo.core.files import write
from advyolo.core.parsing import read_json
from advyolo.core.tables import Number, markdown_text
from advyolo.judge.assessment import caveats, gate_lines
from advyolo.judge.checks import CheckName
from advyolo.judge.fate import Fate
from advyolo.reports.causes import ATTACKER, ATTACKER_TITLES
from advyolo.reports.curves import curve_of
from advyolo.reports.old_galleries import entries_of
from advyolo.reports.pages import render_page
from advyolo.reports.target_view import TargetView
from advyolo.results import audit_tables
from advyolo.results.audit_result import AuditResult
from advyolo.results.measures import reader_notes

_TONES = {
    Fate.NOT_ROBUST: "bad",
    Fate.PARTLY_ROBUST: "weak",
    Fate.ROBUST: "good",
    Fate.NOT_SHOWN: "unknown",
    Fate.NOT_TESTED: "unknown",
}
_QUESTIONS = {
    CheckName.GRADIENTS: "Did the attacks have gradients to follow?",
    CheckName.GRADIENTS_PREDICT_OUTPUT: "Do those gradients predict what the detector really does?",
    CheckName.LARGE_EPS_TAKES_ALL: "Does the attack succeed when it may change much?",
    CheckName.WITHIN_BUDGET: "Did every pixel stay within ε?",
    CheckName.STRONGER_THAN_NOISE: "Do the attacks do at least what noise does?",
    CheckName.WHITE_BOX_IS_STRONGER: "Does knowing the weights help the attacker, as it should?",
    CheckName.SOURCES_ARE_NOT_TARGETS: "Is the attacker's network another than the detector?",
    CheckName.SOURCES_ARE_GOOD: "Is the attacker's network good enough?",
    CheckName.TARGETS_ARE_GOOD: "Does the detector work on the clean images?",
    CheckName.IMAGES_ARE_UNSEEN: "Were these images kept out of training?",
    CheckName.ENOUGH_IMAGES: "Are there enough images?",
}
_CHECKS_WITHOUT_ATTACKS = (CheckName.TARGETS_ARE_GOOD, CheckName.IMAGES_ARE_UNSEEN, CheckName.ENOUGH_IMAGES)


def write_audit_report(folder: Path, result: AuditResult) -> list[Path]:
    """Write an audit's report into its run folder, with the pictures that are there. Return the files."""
    pictures = folder / "gallery.json"
    files = render_audit_report(result, read_json(pictures) if pictures.exists() else {})
    for name, text in files.items():
        write(folder / name, text)
    return [folder / name for name in files]


def render_audit_report(result: AuditResult, gallery: dict[str, Any]) -> dict[str, str]:
    """Give the text of each file of the report by its name, and write nothing. `gallery` is that of gallery.json."""
    return {
        "report.html": _page(result, gallery),
        "results.csv": audit_tables.csv_table(result).csv(),
        "summary.md": "\n\n".join(_summary(result)) + "\n",
    }


def _page(result: AuditResult, gallery: dict[str, Any]) -> str:
    """Render report.html."""
    entries = entries_of(gallery)
    targets = [TargetView(result, name, _pictures(entries.get(name, []))) for name in result.clean]
    # The last caveat only counts the checks, which the page lists in full.
    *warnings, _ = caveats(result)
    return render_page(
        "audit",
        result=result,
        targets=targets,
        tones=_TONES,
        checks=[check for check in result.checks if result.cells or check.name in _CHECKS_WITHOUT_ATTACKS],
        questions=_QUESTIONS,
        attacker_titles=ATTACKER_TITLES,
        warnings=warnings,
        gate=list(gate_lines(result)),
        tables=audit_tables,
        curve_of=curve_of,
        number=Number,
    )


def _pictures(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Index a target's entries in the gallery by the key of their cause, and give each a title."""
    pictures = {}
    for entry in entries:
        title = entry["name"]
        if entry["kind"] == ATTACKER:
            title = ATTACKER_TITLES.get(title, title)
        pictures[f"{entry['kind']}:{entry['name']}"] = entry | {"title": title}
    return pictures


def _summary(result: AuditResult) -> Iterator[str]:
    """Yield the blocks of summary.md: the gate, each target's verdicts and limits, the scorecard and the caveats."""
    yield f"## Robustness audit: {markdown_text(result.dataset.name)}"
    for line in gate_lines(result):
        yield f"**{markdown_text(line)}**"
    for target in result.clean:
        yield from _target_summary(result, target)
    if result.scorecard:
        yield audit_tables.scorecard_table(result.scorecard, list(result.clean)).markdown().strip()
    yield _bullets([*caveats(result), *reader_notes(result.dataset.skipped)])


def _target_summary(result: AuditResult, target: str) -> Iterator[str]:
    """Yield one target's verdicts, its limits and its next steps as Markdown."""
    attackers = result.verdicts[target]
    weather = result.weather.get(target)
    yield f"**{markdown_text(attackers.headline)}** {markdown_text(' '.join([attackers.loss, *attackers.details]))}"
    if attackers.untested:
        yield _bullets(attackers.untested)
    if weather:
        yield f"**{markdown_text(weather.headline)}** {markdown_text(' '.join(weather.details))}"
        yield audit_tables.limit_table(result, target).markdown().strip()
    yield _next_step(attackers.why, attackers.next)
    if weather:
        yield _next_step(weather.why, weather.next)


def _next_step(why: str, command: str) -> str:
    return f"Next, {markdown_text(why)}:\n> {markdown_text(command)}"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)
