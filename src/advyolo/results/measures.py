"""What audits, studies and benchmarks all record, and the tables that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.metrics.rates import Estimate
from advyolo.results.record import Record, Shown

FORMAT = 1
RATE_COLUMNS = ["ATR", "s/image", "PSNR", "SSIM"]
_MOST_NOTES = 10
Interval = list[float] | None


class Run(Shown):
    format: int
    kind: str
    versions: dict[str, str]
    hardware: dict[str, str | int]


class DatasetRecord(Record):
    name: str
    format: str
    split: str
    images: int
    boxes: int
    labelled: bool
    sha256: str
    imgsz: int
    tiled_images: int
    rasters: int
    skipped: Sequence[str] = ()


class ModelRecord(Record):
    sha256: str | None
    parameters: int | None
    imgsz: int
    defends: str | None
    base: str | None = None


class Accuracy(Record):
    map: float | None
    map50: float | None
    by_class: dict[str, float | None]
    by_size: dict[str, float | None]
    outcomes: dict[str, int]


class ScoreRecord(Accuracy):
    map_interval: Interval
    resampled_map: str
    objects: Mapping[str, int] = {}
    by_class_interval: Mapping[str, Interval] = {}

    @property
    def estimate(self) -> Estimate:
        return Estimate.unpacked(self.resampled_map)


class CellRecord(Record):
    """One attack at one budget, on each target. `white_box` names the targets that are its sources."""

    name: str
    eps: int
    steps: int | None
    reconstruction: bool
    seconds_per_image: float | None
    psnr: float | None
    ssim: float | None
    sources: list[str]
    control: bool
    version: int | None
    mu: float | None
    seed: int | None
    folder: str | None
    atr: float | None
    atr_interval: Interval
    asr: dict[str, float | None]
    asr_interval: dict[str, Interval]
    white_box: list[str]
    scores: dict[str, ScoreRecord]
    knows: Mapping[str, str] = {}
    id: str = ""
    supplied: bool = False  # another tool made its images
    custom: bool = False  # it has a part of the user's own

    @property
    def is_ours(self) -> bool:
        """Whether it is an attack by gradients that was run here."""
        return not (self.control or self.supplied)

    def rung(self, target: str) -> str:
        """What its attacker knew of a target."""
        return self.knows.get(target, "weights" if target in self.white_box else "data")

    @property
    def method(self) -> str:
        return self.name + "†" * self.reconstruction

    def rate_cells(self) -> list[Entry]:
        return [
            *(percent(rate, self.asr_interval[name], name in self.white_box) for name, rate in self.asr.items()),
            percent(self.atr, self.atr_interval),
            Number(self.seconds_per_image, ".2f"),
            Number(self.psnr, ".1f"),
            Number(self.ssim, ".2f"),
        ]


def rate_fields(asr: Mapping[str, Estimate], black_box: Sequence[str]) -> dict[str, Any]:
    """A `CellRecord`'s ASRs, and their mean over the black-box targets."""
    atr = Estimate.mean(asr[name] for name in black_box)
    return {
        "atr": atr.value,
        "atr_interval": atr.interval(),
        "asr": {name: rate.value for name, rate in asr.items()},
        "asr_interval": {name: rate.interval() for name, rate in asr.items()},
    }


def reader_notes(skipped: Sequence[str]) -> list[str]:
    """What a reader skipped or doubted, in a few lines."""
    more = len(skipped) - _MOST_NOTES
    rest = [f"... and {more} more; `advyolo data --json` lists them all."] * (more > 0)
    return [f"Note: {note}" for note in skipped[:_MOST_NOTES]] + rest


def footnote(rows: Sequence[CellRecord]) -> str:
    notes = ["* White-box: the target is a source, and is left out of ATR."] * any(row.white_box for row in rows)
    notes += ["† A reconstruction: its paper could not be checked."] * any(row.reconstruction for row in rows)
    return " ".join(notes)


def accuracy_table(scores: Mapping[str, Accuracy], title: str = "Clean accuracy") -> Table:
    rows: list[list[Entry]] = [
        [name, Number(score.map, interval=score.get("map_interval")), Number(score.map50)]
        for name, score in scores.items()
    ]
    return Table(title, ["target", "mAP", "mAP50"], rows)


def long_table(clean: Mapping[str, ScoreRecord], cells: Sequence[CellRecord]) -> Table:
    """One row for each attack and target."""
    of_attack = ("eps", "steps", "mu", "seed", "reconstruction", "atr", "seconds_per_image", "psnr", "ssim")
    header = ["attack", "sources", "target", "white_box", "map", "map50", "asr", "asr_low", "asr_high", *of_attack]
    rows: list[list[Entry]] = []
    for name, score in clean.items():
        unused = [None] * (4 + len(of_attack))
        rows.append(["clean", "", name, "", score.map, score.map50, *unused, *(score.map_interval or (None, None))])
    for row in cells:
        for name, score in row.scores.items():
            who = row.name, " ".join(row.sources), name, name in row.white_box
            rates = score.map, score.map50, row.asr[name], *(row.asr_interval[name] or (None, None))
            rows.append([*who, *rates, *map(row.get, of_attack), row.rung(name), *(score.map_interval or (None, None))])
    return Table("Results", [*header, "knows", "map_low", "map_high"], rows)
