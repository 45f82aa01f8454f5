"""The settings of `advyolo info`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.errors import require
from advyolo.settings import groups
from advyolo.settings.base import Settings, settings_class
from advyolo.settings.option import Option


@settings_class
class InfoSettings(Settings):
    """Which model to describe."""

    command = "info"
    purpose = "give a model's size, parameters and GFLOPs"
    example = "advyolo-cf-s --classes 10"

    model: Annotated[
        groups.ModelLike, Option("a name, a file, or FILE.py:NAME", "MODEL", required=True, positional=True)
    ]
    _: KW_ONLY
    classes: Annotated[int | None, Option("the number of classes, for a model given by name (default: 10)", "N")] = None
    imgsz: groups.ImageSize = None

    def check(self) -> None:
        """Refuse a size that no network takes."""
        require(self.imgsz is None or (self.imgsz >= 32 and self.imgsz % 32 == 0), "--imgsz should be a multiple of 32")
