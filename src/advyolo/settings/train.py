"""The settings of `advyolo train`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option, Section

DEFAULT_MINUTES = 10


@settings_class
class TrainSettings(groups.ReadingSettings):
    """What to train, on what, and for how long."""

    command = "train"
    purpose = "train AdvYOLO or a stock YOLO model"
    example = "--data nwpu --model advyolo-cf-n --minutes 30 --out source.pt"

    data: groups.Data
    model: Annotated[
        groups.Weights,
        Option("advyolo-{wf,cf,hf}-{n,s,m}, a name such as yolo11n, or a checkpoint", "NAME", required=True),
    ]
    out: groups.NewCheckpoint
    _: KW_ONLY
    minutes: Annotated[float | None, Option(f"train this long (default: {DEFAULT_MINUTES})", "M")] = None
    epochs: groups.Epochs = None
    weights: Annotated[
        Many[groups.Weights], Option("start from this checkpoint; AdvYOLO takes one each of v5u, v8 and 11", "W")
    ] = Many()
    imgsz: Annotated[int | None, Option("the input's long side in pixels (default: 640)", "PX", Section.FRAMING)] = None
    tile: groups.Tile = None
    seed: groups.Seed = 0
    device: groups.Device = None
    batch: groups.Batch = None
