"""The settings of `advyolo data`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.paths import PathLike
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.option import Option, Section


@settings_class
class DataSettings(groups.ReadingSettings):
    """Which dataset to describe."""

    command = "data"
    purpose = "say what is read from a dataset, and what is skipped"
    example = "my-dataset --draw preview"

    data: Annotated[PathLike, Option(groups.DATA_HELP, "D", required=True, positional=True)]
    _: KW_ONLY
    draw: Annotated[PathLike | None, Option("a new folder for a few images with their labels drawn", "DIR")] = None
    split: Annotated[str | None, Option("train, val, test, held-out or all (default: all)", "NAME", Section.DATA)] = (
        None
    )
