"""`advyolo report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from advyolo.commands.calling import command
from advyolo.core.errors import InputError, require
from advyolo.core.files import existing
from advyolo.core.parsing import located, read_json
from advyolo.core.paths import PathLike
from advyolo.judge.assessment import assess
from advyolo.judge.comparison import compare
from advyolo.reports.audit_page import write_audit_report
from advyolo.reports.bench_page import write_bench_report
from advyolo.reports.comparison_page import write_comparison_page
from advyolo.reports.study_page import write_study_report
from advyolo.results.audit_result import AuditResult
from advyolo.results.bench_result import BenchResult
from advyolo.results.comparison import Comparison
from advyolo.results.measures import FORMAT, Run
from advyolo.results.migration import parse_audit
from advyolo.results.study_result import StudyResult
from advyolo.results.summaries import Written
from advyolo.settings.report import ReportSettings


class _Kind(NamedTuple):
    """How one kind of run is read from its JSON, and how its report is written."""

    parse: Callable[[dict[str, Any]], Run]
    write: Callable[[Path, Any], list[Path]]


_KINDS = {
    "audit": _Kind(lambda content: assess(parse_audit(content)), write_audit_report),
    "study": _Kind(StudyResult.parse, write_study_report),
    "bench": _Kind(BenchResult.parse, write_bench_report),
}


@command(ReportSettings)
def report(settings: ReportSettings) -> Written | Comparison:
    """Write a run's report again from its results, or compare two audits; `out` is a new HTML file for that.

    `missed` lists each figure that fell by more than `max_drop`, and all that keeps that from being judged.
    """
    if settings.other is None:
        require(
            settings.out is None and settings.max_drop is None,
            "--out and --max-drop go with a comparison; one run's report is written in its folder",
        )
        return _write_again(settings.run)
    comparison = _compare(settings.run, settings.other, settings.max_drop)
    if settings.out is not None:
        require(not Path(settings.out).exists(), f"{settings.out}: already exists; choose another --out")
        write_comparison_page(Path(settings.out), comparison)
    return comparison


def _write_again(run: PathLike) -> Written:
    folder, results = _open(run)
    with located(folder / "results.json"):
        return Written(files=[str(path) for path in _KINDS[results.kind].write(folder, results)])


def _compare(first: PathLike, second: PathLike, max_drop: float | None) -> Comparison:
    """Compare the audits in two run folders."""
    first_folder, first_results = _open(first)
    second_folder, second_results = _open(second)
    if not (isinstance(first_results, AuditResult) and isinstance(second_results, AuditResult)):
        raise InputError(f"{first_folder} and {second_folder}: only audits can be compared")
    with located(f"{first_folder} or {second_folder}"):
        return compare(first_results, second_results, [str(first_folder), str(second_folder)], max_drop)


def _open(run: PathLike) -> tuple[Path, Run]:
    """Read the results of a run, which is given as its folder or as its results.json."""
    folder = existing(run)
    if folder.name == "results.json":
        folder = folder.parent
    path = folder / "results.json"
    require(path.is_file(), f"{folder}: holds no results.json; it is not a finished audit or study")
    content = read_json(path)
    with located(path):
        require(content["kind"] in _KINDS, f"{path}: is not from an audit, a study or a benchmark")
        require(content["format"] <= FORMAT, f"{path}: written by a newer advyolo (format {content['format']})")
        return folder, _KINDS[content["kind"]].parse(content)
