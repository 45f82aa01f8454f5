"""The settings of `advyolo harden`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.errors import require
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option


@settings_class
class HardenSettings(groups.ReadingSettings):
    """Which detector to harden, against what, and for how long."""

    command = "harden"
    purpose = "fine-tune a detector against attacks or weather, and audit it before and after"
    example = "--data nwpu --model best.pt --out hardened.pt"

    data: groups.Data
    model: Annotated[groups.Weights, Option("the checkpoint to harden; it is not changed", "W", required=True)]
    out: groups.NewCheckpoint
    _: KW_ONLY
    against: Annotated[str, Option("attacks, weather or both", "WHAT", choices=("attacks", "weather", "both"))] = (
        "attacks"
    )
    eps: Annotated[float, Option("the budget, in grey levels of 255", "E", parse=groups.grey_levels)] = 4
    minutes: Annotated[float | None, Option("train this long (default: 20)", "M")] = None
    epochs: groups.Epochs = None
    max_clean_drop: Annotated[float | None, Option("the share of the clean mAP that hardening may cost", "X")] = None
    audit: Annotated[bool, Option("audit it before and after; --no-audit stops after training")] = True
    source: groups.Sources = Many()
    base: groups.Bases = Many()
    conditions: groups.WithConditions = True
    condition: groups.Conditions = Many()
    sensor: groups.Sensor = "optical"
    tile: groups.Tile = None
    seed: groups.Seed = 0
    device: groups.Device = None
    batch: groups.Batch = None

    def check(self) -> None:
        """Refuse values that are out of range."""
        require(self.max_clean_drop is None or 0 <= self.max_clean_drop <= 1, "--max-clean-drop is a fraction, 0 to 1")
