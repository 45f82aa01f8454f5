"""The settings of `advyolo study`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.paths import PathLike
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option


@settings_class
class StudySettings(groups.ComputeSettings):
    """Which study to run, and where its datasets and its trained models lie."""

    command = "study"
    purpose = "run a grid of models, attacks and settings"
    example = "paper-small --out study"

    spec: Annotated[
        PathLike,
        Option("a YAML file, or `paper`, `paper-small` or `paper-small-ssdd`", "SPEC", required=True, positional=True),
    ]
    out: groups.RunFolder
    _: KW_ONLY
    data: Annotated[
        Many[PathLike], Option("where one of the spec's datasets lies, as NAME=PATH, or PATH if it has one", "D")
    ] = Many()
    model: Annotated[
        Many[str],
        Option("a trained file for one of the spec's models: NAME=PATH, or DATASET/NAME=PATH for one dataset", "M"),
    ] = Many()
    epochs: Annotated[float | None, Option("train the other models for N epochs (default: the spec's)", "N")] = None
    limit: groups.Limit = None
    dry_run: Annotated[bool, Option("list the cells with a time estimate, and run none")] = False
