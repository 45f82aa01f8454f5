"""Writing an audit's files, so that they always agree with one another and never pass for a later run's."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from advyolo.core.errors import InputError
from advyolo.core.files import PARTIAL, exclusive, json_text, write
from advyolo.core.parsing import located, read_json
from advyolo.datasets.discovery.folders import RUN_MARKER
from advyolo.engine.store.journal import FolderRefused
from advyolo.judge.assessment import assess
from advyolo.reports.audit_page import render_audit_report
from advyolo.results.audit_result import AuditResult
from advyolo.results.migration import parse_audit

RESULTS = "results.json"
_FILES_WITH_VERDICTS = (RESULTS, "summary.md", "report.html")


def publish(folder: Path, result: AuditResult, gallery: dict[str, Any], image_table: str) -> None:
    """Replace the folder's results, report and tables by those of this result."""
    files = {RESULTS: json_text(result), "gallery.json": json_text(gallery), "images.csv": image_table}
    _replace_together(folder, files | render_audit_report(result, gallery))


@contextmanager
def superseding(folder: Path) -> Iterator[bool]:
    """Mark an earlier audit in the folder as out of date, before a new run can fail or be killed.

    Yield whether that audit had finished, in which case its figures should stay until the new ones are complete.
    If the folder turns out not to be for the new run, its files are put back as they were.
    """
    if not _holds_an_audit(folder):
        yield False
        return
    with exclusive(folder / RUN_MARKER / "lock", folder):
        before = {name: (folder / name).read_bytes() for name in _FILES_WITH_VERDICTS if (folder / name).exists()}
        had_finished = _mark_superseded(folder)
    try:
        yield had_finished
    except FolderRefused:
        _replace_together(folder, before)
        raise


def _holds_an_audit(folder: Path) -> bool:
    """Say whether a folder is an audit's own, and has results."""
    marker = folder / RUN_MARKER / "settings.json"
    return marker.is_file() and (folder / RESULTS).is_file() and read_json(marker).get("command") == "audit"


def _mark_superseded(folder: Path) -> bool:
    """Rewrite an earlier audit's files to say that a later run has not finished, and return whether it had itself."""
    try:
        with located(folder / RESULTS):
            earlier = parse_audit(read_json(folder / RESULTS))
            had_finished = earlier.superseded or not earlier.pending
            earlier["superseded"] = had_finished
            earlier["pending"] = earlier.pending or ["a later run in this folder"]
            assess(earlier)
            report = render_audit_report(earlier, read_json(folder / "gallery.json"))
        _replace_together(folder, {RESULTS: json_text(earlier)} | report)
    except (OSError, InputError):  # the disk is full or a file is damaged; moving a file needs no room
        for name in _FILES_WITH_VERDICTS:
            if (folder / name).exists():
                (folder / name).replace(folder / RUN_MARKER / f"earlier-{name}")
        return False
    return had_finished


def _replace_together(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Replace several files so that a kill or a full disk never leaves old ones beside new ones.

    All are first written under other names. Then the old ones go, and last the new ones take their places.
    """
    drafts = {name: folder / f".{uuid.uuid4().hex}{PARTIAL}" for name in files}
    try:
        for name, draft in drafts.items():
            try:
                write(draft, files[name])
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(folder / name)) from error
        for name in files.keys() - {RESULTS}:
            (folder / name).unlink(missing_ok=True)
        for name in sorted(files, key=lambda name: name != RESULTS):
            drafts[name].replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
