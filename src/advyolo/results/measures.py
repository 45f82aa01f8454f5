"""What audits, studies and benchmarks all record, and the tables that they share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.metrics.rates import Estimate
from advyolo.results.record import Record, Shown

FORMAT = 1
RATE_COLUMNS = ["ATR", "s/image", "PSNR", "SSIM"]
_MAX_NOTES = 10
_CELL_COLUMNS = ("eps", "steps", "mu", "seed", "reconstruction", "atr", "seconds_per_image", "psnr", "ssim")
_LONG_COLUMNS = (
    *("attack", "sources", "target", "white_box", "map", "map50", "asr", "asr_low", "asr_high"),
    *_CELL_COLUMNS,
    *("knows", "map_low", "map_high"),
)
Interval = list[float] | None


class Run(Shown):
    """What every run records of the software and the hardware that made it."""

    format: int
    kind: str
    versions: dict[str, str]
    hardware: dict[str, str | int]


class DatasetRecord(Record):
    """The images that were scored, and how they were framed."""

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
    """A target or a source. `defends` names the target that it is with a defence added."""

    sha256: str | None
    parameters: int | None
    imgsz: int
    defends: str | None
    base: str | None = None
    device: str | None = None  # where it was scored, if not on the run's device


class Accuracy(Record):
    """A target's figures, without intervals.

    Recall and false alarms are at the operating confidence and IoU 0.5. Counts are plain counts on the images that were
    scored. Shares and rates are weighted, so that on a sample they estimate those of all images.
    """

    map: float | None
    map50: float | None
    by_class: dict[str, float | None]
    by_size: dict[str, float | None]
    outcomes: dict[str, int]
    objects: Mapping[str, int] = {}
    objects_by_size: Mapping[str, int] = {}
    found_by_class: Mapping[str, int] = {}
    found_by_size: Mapping[str, int] = {}
    recall: float | None = None
    recall_by_class: Mapping[str, float | None] = {}
    recall_by_size: Mapping[str, float | None] = {}
    false_alarms: int | None = None
    false_alarms_per_image: float | None = None
    false_alarms_per_km2: float | None = None


class ConfidenceRow(Record):
    """What a target would give at another operating confidence."""

    confidence: float
    recall: float | None
    false_alarms_per_image: float


class Draws(Record):
    """The mAP, the recall and the false alarms for an image, on a sample and on each resample, as packed estimates."""

    map: str
    recall: str
    false_alarms: str
    effective_images: float


class ScoreRecord(Accuracy):
    """A target's figures with their intervals, on the first `images` of the fixed order that `order` names.

    It is `sampled` if those are not all. With `tiles`, they are tiles of scenes. `smaller_samples` has the draws on
    each smaller size of sample, by which it is paired with a score on fewer images.
    """

    map_interval: Interval
    resampled_map: str
    by_class_interval: Mapping[str, Interval] = {}
    recall_interval: Interval = None
    resampled_recall: str = ""
    resampled_false_alarms: str = ""
    recall_by_class_interval: Mapping[str, Interval] = {}
    recall_by_size_interval: Mapping[str, Interval] = {}
    false_alarms_per_image_interval: Interval = None
    false_alarms_per_km2_interval: Interval = None
    by_confidence: Sequence[ConfidenceRow] = ()
    images: int = 0
    images_with_objects: int = 0
    effective_images: float | None = None
    sampled: bool = False
    tiles: bool = False
    order: str = ""
    smaller_samples: Mapping[str, Draws] = {}

    @property
    def estimate(self) -> Estimate:
        """The mAP, with its resamples."""
        return self.estimate_on(self.images)

    @property
    def recall_estimate(self) -> Estimate:
        """The recall, with its resamples."""
        return self.recall_estimate_on(self.images)

    def estimate_on(self, images: int) -> Estimate:
        """Give the mAP on the first so many images: all of its own, or one of the smaller sizes of sample."""
        estimate = self._estimate("map", images)
        if images == self.images and self.map is not None:
            estimate.draws[0] = self.map  # which was stored more exactly than the draws
        return estimate

    def recall_estimate_on(self, images: int) -> Estimate:
        """Give the recall on the first so many images. Results from before 0.3.0 have it without resamples."""
        if self.resampled_recall:
            return self._estimate("recall", images)
        objects = sum(self.outcomes[outcome] for outcome in ("found", "mislabelled", "displaced", "missed"))
        return Estimate(np.array([self.outcomes["found"] / objects if objects else math.nan]))

    def false_alarm_estimate_on(self, images: int) -> Estimate:
        """Give the false alarms for an image, for a paired difference. Results from before 0.3.0 lack them."""
        return self._estimate("false_alarms", images) if self.resampled_false_alarms else Estimate(np.array([math.nan]))

    def pairs_with(self, other: "ScoreRecord") -> bool:
        """Tell whether two scores on one dataset both have draws on the images of the smaller, and so can be paired."""
        smaller, larger = sorted((self, other), key=lambda score: score.images)
        if not (smaller.order and larger.order):  # before 0.3.0, every score was on all images
            return smaller.images == larger.images and not (smaller.sampled or larger.sampled)
        has_draws = smaller.images == larger.images or str(smaller.images) in larger.smaller_samples
        return has_draws and smaller.order == larger.order

    def _estimate(self, figure: str, images: int) -> Estimate:
        """Unpack one of the figures of `Draws`, on the first so many images."""
        if images == self.images:
            return Estimate.unpacked(self[f"resampled_{figure}"], self.effective_images or math.inf, self.sampled)
        draws = self.smaller_samples[str(images)]
        return Estimate.unpacked(draws[figure], draws.effective_images, sampled=True)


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
    largest_change: int | None = None  # of any pixel, in grey levels, as measured on the images that were scored

    @property
    def is_ours(self) -> bool:
        """Whether it is an attack by gradients that was run here."""
        return not (self.control or self.supplied)

    def rung(self, target: str) -> str:
        """Say what its attacker knew of a target."""
        return self.knows.get(target, "weights" if target in self.white_box else "data")

    @property
    def method(self) -> str:
        """Its name, with a dagger if it is a reconstruction."""
        return f"{self.name}†" if self.reconstruction else self.name

    def rate_cells(self) -> list[Entry]:
        """Give its row of a table: the ASR of each target, and then the `RATE_COLUMNS`."""
        return [
            *(percent(rate, self.asr_interval[name], name in self.white_box) for name, rate in self.asr.items()),
            percent(self.atr, self.atr_interval),
            Number(self.seconds_per_image, ".2f"),
            Number(self.psnr, ".1f"),
            Number(self.ssim, ".2f"),
        ]


def rate_fields(asr: Mapping[str, Estimate], black_box: Sequence[str]) -> dict[str, Any]:
    """Give a `CellRecord`'s ASRs, and their mean over the black-box targets."""
    atr = Estimate.mean(asr[name] for name in black_box)
    return {
        "atr": atr.value,
        "atr_interval": atr.interval(),
        "asr": {name: rate.value for name, rate in asr.items()},
        "asr_interval": {name: rate.interval() for name, rate in asr.items()},
    }


def reader_notes(skipped: Sequence[str]) -> list[str]:
    """Say in a few lines what a reader skipped or doubted."""
    lines = [f"Note: {note}" for note in skipped[:_MAX_NOTES]]
    if len(skipped) > _MAX_NOTES:
        lines.append(f"... and {len(skipped) - _MAX_NOTES} more; `advyolo data --json` lists them all.")
    return lines


def footnote(rows: Sequence[CellRecord]) -> str:
    """Explain the marks that a table of these cells has."""
    notes = []
    if any(row.white_box for row in rows):
        notes.append("* White-box: the target is a source, and is left out of ATR.")
    if any(row.reconstruction for row in rows):
        notes.append("† A reconstruction: its paper could not be checked.")
    return " ".join(notes)


def accuracy_table(scores: Mapping[str, Accuracy], title: str = "Clean accuracy") -> Table:
    """Tabulate each target's mAP."""
    rows: list[list[Entry]] = [
        [name, Number(score.map, interval=score.get("map_interval")), Number(score.map50)]
        for name, score in scores.items()
    ]
    return Table(title, ["target", "mAP", "mAP50"], rows)


def long_table(clean: Mapping[str, ScoreRecord], cells: Sequence[CellRecord]) -> Table:
    """Tabulate everything for a spreadsheet: a row for each target on the clean images, and under each attack."""
    rows = [
        {"attack": "clean", "sources": "", "target": name, "white_box": "", **_map_columns(score)}
        for name, score in clean.items()
    ]
    for cell in cells:
        rows += [_attack_columns(cell, name) for name in cell.scores]
    return Table("Results", list(_LONG_COLUMNS), [[row.get(column) for column in _LONG_COLUMNS] for row in rows])


def _map_columns(score: ScoreRecord) -> dict[str, Entry]:
    low, high = score.map_interval or (None, None)
    return {"map": score.map, "map50": score.map50, "map_low": low, "map_high": high}


def _attack_columns(cell: CellRecord, target: str) -> dict[str, Entry]:
    """Give one target's row of the long table under one attack."""
    low, high = cell.asr_interval[target] or (None, None)
    return {
        "attack": cell.name,
        "sources": " ".join(cell.sources),
        "target": target,
        "white_box": target in cell.white_box,
        "asr": cell.asr[target],
        "asr_low": low,
        "asr_high": high,
        "knows": cell.rung(target),
        **{column: cell[column] for column in _CELL_COLUMNS},
        **_map_columns(cell.scores[target]),
    }
