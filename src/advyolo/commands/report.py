"""`advyolo report`."""

from pathlib import Path
from typing import Any

from advyolo.commands.calling import command
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike, existing
from advyolo.core.parsing import located, read_json
from advyolo.reports.audit_page import write_audit_report
from advyolo.reports.bench_page import write_bench_report
from advyolo.reports.pages import write_page
from advyolo.reports.study_page import write_study_report
from advyolo.results.audit_result import AuditResult
from advyolo.results.bench_result import BenchResult
from advyolo.results.comparison import Comparison, compare
from advyolo.results.measures import FORMAT, Run
from advyolo.results.study_result import StudyResult
from advyolo.results.summaries import Written
from advyolo.results.verdict import assess
from advyolo.settings.report import ReportSettings

_KINDS: dict[str, tuple[type[Run], Any]] = {
    "audit": (AuditResult, write_audit_report),
    "study": (StudyResult, write_study_report),
    "bench": (BenchResult, write_bench_report),
}


@command(ReportSettings)
def report(settings: ReportSettings) -> Written | Comparison:
    """Write a run's report again from its results, or compare two audits; `out` is a new HTML file for that.

    `missed` lists each mAP that really fell by more than `max_drop`.
    """
    folder, results = _open(settings.run)
    if settings.other is None:
        require(
            settings.out is None and settings.max_drop is None,
            "--out and --max-drop go with a comparison; one run's report is written in its folder",
        )
        with located(folder / "results.json"):
            return Written(files=[str(path) for path in _KINDS[results.kind][1](folder, results)])
    second, theirs = _open(settings.other)
    if not (isinstance(results, AuditResult) and isinstance(theirs, AuditResult)):
        raise InputError(f"{folder} and {second}: only audits can be compared")
    with located(f"{folder} or {second}"):
        comparison = compare(results, theirs, [str(folder), str(second)], settings.max_drop)
    if settings.out is not None:
        require(not Path(settings.out).exists(), f"{settings.out}: already exists; choose another --out")
        write_page(
            Path(settings.out), "tables", heading=f"{folder} against {second}", tables=comparison.tables(), charts=[]
        )
    return comparison


def _open(run: PathLike) -> tuple[Path, Run]:
    folder = existing(run)
    folder = folder.parent if folder.name == "results.json" else folder
    path = folder / "results.json"
    require(path.is_file(), f"{folder}: holds no results.json; it is not a finished audit or study")
    results = read_json(path)
    with located(path):
        require(results["kind"] in _KINDS, f"{path}: is not from an audit, a study or a benchmark")
        require(results["format"] <= FORMAT, f"{path}: written by a newer advyolo (format {results['format']})")
        parsed = _KINDS[results["kind"]][0].parse(results)
        return folder, assess(parsed) if isinstance(parsed, AuditResult) else parsed
