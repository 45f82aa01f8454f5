"""A benchmark's results."""

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.metrics.rates import Difference
from advyolo.results.measures import CellRecord, DatasetRecord, ModelRecord, Run
from advyolo.results.record import Lines, Record

_REFERENCE_NAMES = {"plain": "plain PyTorch loop", "art": "Adversarial Robustness Toolbox, PGD"}
_DUEL_COLUMNS = ["rival", "ε", "its ATR", "auto's steps", "share of its time"]


class StepTimes(Record):
    """The `seconds` of one attack step on one image, for each of our attacks and each reference loop.

    `speedup` is a reference's time over that of our `i-fgsm`, or None if it is not installed. `gflops` is the rate
    that the paper's attack reaches, and `peak_gflops` the machine's best at convolutions, both in GFLOP/s.
    """

    seconds: dict[str, float]
    speedup: dict[str, float | None]
    gflops: float
    peak_gflops: float
    share_of_peak: float

    def table(self) -> Table:
        """Tabulate each loop's time, in milliseconds and against our `i-fgsm`."""
        ours = self.seconds["i-fgsm"]
        rows: list[list[Entry]] = []
        for name, seconds in self.seconds.items():
            loop = _REFERENCE_NAMES.get(name, f"advyolo, {name}")
            rows.append([loop, Number(1000 * seconds, ".1f"), Number(seconds / ours, ".2f")])
        note = f"Ours reaches {self.share_of_peak:.0%} of the peak convolution rate ({self.peak_gflops:.0f} GFLOP/s)."
        if "art" not in self.seconds:
            note += " The Adversarial Robustness Toolbox is not installed."
        return Table("One step on one image", ["loop", "ms", "times ours"], rows, note)


class Duel(Record):
    """`auto` against one rival attack at one ε. `atr`, and `seconds` for an image, are the rival's.

    The `reached_` fields say what `auto` needed to reach that ATR, and are None if it never did. The others describe
    `auto` in about the rival's time: `map_left_ratio` is the mAP that it leaves over the mAP that the rival leaves,
    and `lead` is its ATR minus the rival's.
    """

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

    def rival_entries(self) -> list[Entry]:
        """Give the start of its row in a table: the rival, its ε and its ATR."""
        return [self.rival, self.eps, percent(self.atr)]


class BenchResult(Run):
    """What `bench` returns.

    `attacks` are all the transfer attacks that the `duels` ran. `white_box` are those from each target's own gradients.
    """

    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    step: StepTimes | None
    attacks: list[CellRecord]
    duels: list[Duel]
    white_box: list[CellRecord]

    def tables(self) -> list[Table]:
        """Give all the tables, for the terminal and for the page."""
        steps = [self.step.table()] if self.step else []
        return [*steps, self._reaching_table(), self._equal_time_table(), self._white_box_table()]

    def _reaching_table(self) -> Table:
        """Tabulate the steps and the time that `auto` needs to reach each rival's ATR."""
        rows: list[list[Entry]] = [
            [*duel.rival_entries(), Number(duel.reached_at_steps, ".0f"), percent(duel.reached_in_share_of_time)]
            for duel in self.duels
        ]
        return Table("What auto needs to reach a rival's ATR", _DUEL_COLUMNS, rows)

    def _equal_time_table(self) -> Table:
        """Tabulate what `auto` achieves in about each rival's time."""
        rows: list[list[Entry]] = []
        for duel in self.duels:
            effort: list[Entry] = [duel.auto_steps, percent(duel.auto_share_of_time)]
            effect = [percent(duel.auto_atr), Number(duel.map_left_ratio, ".2f")]
            rows.append([*duel.rival_entries(), *effort, *effect])
        header = [*_DUEL_COLUMNS, "auto's ATR", "mAP left, as a ratio"]
        return Table("What auto does within a rival's time", header, rows)

    def _white_box_table(self) -> Table:
        """Tabulate each target's ASR under the attacks that used its own gradients."""
        rows: list[list[Entry]] = []
        for cell in self.white_box:
            for target, rate in cell.asr.items():
                rows.append([target, cell.name, cell.eps, percent(rate, cell.asr_interval[target])])
        return Table("Each target as its own source", ["target", "attack", "ε", "ASR"], rows)

    def lines(self) -> Lines:
        """Show the tables, and where the chart is."""
        yield from self.tables()
        yield f"\nChart: {self._folder / 'report.html'}"
