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
    minutes: Annotated[
        float | None, Option("end hardening within this time, audit aside (default: 20, or 8 for weather)", "M")
    ] = None
    epochs: groups.Epochs = None
    max_clean_drop: Annotated[
        float | None, Option("the share of the clean mAP that it may cost (default: 0.1, or 0.02 for weather)", "X")
    ] = None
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
        require(0 < self.eps <= 255 and float(self.eps).is_integer(), "--eps must be above 0, whole and at most 255")
        require(self.conditions or not self.condition, "--condition and --no-conditions contradict each other")
        require(
            self.conditions or not self.against_weather,
            f"--against {self.against} and --no-conditions contradict each other; --no-audit leaves out the audit",
        )
        require(
            self.against_attacks or not (self.source or self.base),
            "--source and --base are for attacks, which --against weather leaves out",
        )

    @property
    def against_attacks(self) -> bool:
        """Whether it trains against attacks, with or without weather."""
        return self.against != "weather"

    @property
    def against_weather(self) -> bool:
        """Whether it trains against weather, with or without attacks."""
        return self.against != "attacks"

    @property
    def default_minutes(self) -> float:
        """How long it takes if neither `minutes` nor `epochs` is given."""
        return 20 if self.against_attacks else 8

    @property
    def allowed_clean_drop(self) -> float:
        """The share of the clean mAP that it may cost."""
        if self.max_clean_drop is not None:
            return self.max_clean_drop
        return 0.1 if self.against_attacks else 0.02
