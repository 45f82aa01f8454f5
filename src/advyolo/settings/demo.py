"""The settings of `advyolo demo`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.paths import PathLike
from advyolo.settings import groups
from advyolo.settings.base import Settings, settings_class
from advyolo.settings.option import Option


@settings_class
class DemoSettings(Settings):
    """Where the demo runs and writes."""

    command = "demo"
    purpose = "audit small detectors on generated scenes, offline"
    example = "--out advyolo-demo"

    _: KW_ONLY
    out: Annotated[PathLike, Option("the run folder", "DIR")] = "advyolo-demo"
    device: groups.Device = None
    seed: groups.Seed = 0
