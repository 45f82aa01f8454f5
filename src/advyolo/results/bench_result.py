"""A benchmark's results."""

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.metrics.rates import Difference
from advyolo.results.measures import CellRecord, DatasetRecord, ModelRecord, Run
from advyolo.results.record import Lines, Record

_CONTENDERS = {"plain": "plain PyTorch loop", "art": "Adversarial Robustness Toolbox, PGD"}


class StepTimes(Record):
    seconds: dict[str, float]
    speedup: dict[str, float | None]
    gflops: float
    peak_gflops: float
    share_of_peak: float

    def table(self) -> Table:
        ours = self.seconds["i-fgsm"]
        rows: list[list[Entry]] = [
            [_CONTENDERS.get(name, f"advyolo, {name}"), Number(1000 * seconds, ".1f"), Number(seconds / ours, ".2f")]
            for name, seconds in self.seconds.items()
        ]
        note = f"Ours reaches {self.share_of_peak:.0%} of the peak convolution rate ({self.peak_gflops:.0f} GFLOP/s)."
        note += " The Adversarial Robustness Toolbox is not installed." * ("art" not in self.seconds)
        return Table("One step on one image", ["loop", "ms", "times ours"], rows, note)


class Duel(Record):
    rival: str
    eps: int
    atr: float | None
    seconds: float
    reached_at_steps: int | None
    reached_in_share_of_time: float | None
    auto_steps: int
    auto_atr: float | None
    auto_share_of_time: float
    map_left_ratio: float | None
    lead: Difference


class BenchResult(Run):
    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    step: StepTimes | None
    attacks: list[CellRecord]
    duels: list[Duel]
    white_box: list[CellRecord]

    def tables(self) -> list[Table]:
        reaching: list[list[Entry]] = []
        beating: list[list[Entry]] = []
        for duel in self.duels:
            rival: list[Entry] = [duel.rival, duel.eps, percent(duel.atr)]
            reaching.append([*rival, Number(duel.reached_at_steps, ".0f"), percent(duel.reached_in_share_of_time)])
            ours: list[Entry] = [duel.auto_steps, percent(duel.auto_share_of_time), percent(duel.auto_atr)]
            beating.append([*rival, *ours, Number(duel.map_left_ratio, ".2f")])
        own: list[list[Entry]] = [
            [name, row.name, row.eps, percent(rate, row.asr_interval[name])]
            for row in self.white_box
            for name, rate in row.asr.items()
        ]
        header = ["rival", "ε", "its ATR", "auto's steps", "share of its time"]
        return [
            *([self.step.table()] if self.step else []),
            Table("What auto needs to reach a rival's ATR", header, reaching),
            Table("What auto does within a rival's time", [*header, "auto's ATR", "mAP left, as a ratio"], beating),
            Table("Each target as its own source", ["target", "attack", "ε", "ASR"], own),
        ]

    def lines(self) -> Lines:
        yield from self.tables()
        yield f"\nChart: {self._folder / 'report.html'}"
