"""The settings of `advyolo report`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.paths import PathLike
from advyolo.settings.base import Settings, settings_class
from advyolo.settings.option import Option, Section


@settings_class
class ReportSettings(Settings):
    """Which run to report on, or which two audits to compare."""

    command = "report"
    purpose = "write a run's report again, or compare two audits"
    example = "run-before run-after"

    run: Annotated[PathLike, Option("the folder of an audit or a study", "DIR", required=True, positional=True)]
    other: Annotated[PathLike | None, Option("a second audit to compare with", "OTHER", positional=True)] = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Option("a new HTML file for the comparison", "FILE")] = None
    max_drop: Annotated[float | None, Option("the most by which any mAP may really fall", "X", Section.GATE)] = None
