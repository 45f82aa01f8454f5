"""Transfer rate against time: `auto` at ever more steps, against the paper's method and OSFD."""

from collections.abc import Sequence

from advyolo.attacks.presets import PAPER, preset
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult
from advyolo.metrics.rates import defined
from advyolo.results.bench_result import Duel
from advyolo.results.measures import CellRecord

_STEP_COUNTS = (1, 2, 3, 5, 8, 12, 20, 30, 50)  # that `auto` tries in turn, until it reaches a rival
_SHARE_OF_RIVALS_TIME = 0.9  # that `auto` aims at, so that noise in the timing does not put it over


def race(
    experiment: Experiment, source: Model, targets: Sequence[Model], budgets: Sequence[float], osfd: bool, seed: int
) -> tuple[list[CellRecord], list[Duel]]:
    """Set `auto` against the paper's method at each ε in `budgets`, and with `osfd` against that at the lowest.

    Return every attack that was run, noise included, and the outcome against each rival.
    """
    contest = _Contest(experiment, source, targets, seed)
    duels = []
    for eps in budgets:
        contest.run("noise", eps)
        duels.append(contest.duel(PAPER, eps))
        if osfd and eps == min(budgets):
            duels.append(contest.duel("osfd", eps))
    return [result.record() for result in contest.results.values()], duels


class _Contest:
    """Runs attacks from one source on the same targets, and gathers their `results`."""

    def __init__(self, experiment: Experiment, source: Model, targets: Sequence[Model], seed: int) -> None:
        self._experiment = experiment
        self._source = source
        self._targets = targets
        self._seed = seed
        self.results: dict[Cell, CellResult] = {}

    def run(self, attack: str, eps: float, steps: int | None = None) -> CellResult:
        """Give the result of a preset, running it only the first time."""
        cell = Cell(preset(attack, eps, steps), (self._source,), self._seed)
        if cell not in self.results:
            (self.results[cell],) = self._experiment.run([cell], self._targets)
        return self.results[cell]

    def duel(self, rival_name: str, eps: float) -> Duel:
        """Measure how soon `auto` reaches a rival's ATR, and how far it gets in about the rival's time."""
        rival = self.run(rival_name, eps)
        auto = self.run("auto", eps)
        reaching = self._first_to_reach(rival, eps)
        if rival_name != PAPER:  # the usual steps of `auto` already take about the time of the paper's method
            steps = _SHARE_OF_RIVALS_TIME * auto.cell.attack.steps * _seconds(rival) / _seconds(auto)
            auto = self.run("auto", eps, max(1, int(steps)))
        return Duel(
            rival=rival_name,
            eps=int(eps),
            atr=rival.atr.value,
            seconds=_seconds(rival),
            reached_at_steps=reaching.cell.attack.steps if reaching else None,
            reached_in_share_of_time=_seconds(reaching) / _seconds(rival) if reaching else None,
            auto_steps=auto.cell.attack.steps,
            auto_atr=auto.atr.value,
            auto_share_of_time=_seconds(auto) / _seconds(rival),
            map_left_ratio=defined(_map_left(auto) / _map_left(rival)) if _map_left(rival) else None,
            lead=auto.atr.minus(rival.atr),
        )

    def _first_to_reach(self, rival: CellResult, eps: float) -> CellResult | None:
        """Run `auto` with more and more steps until it reaches the rival's ATR. Give None if it never does."""
        for steps in _STEP_COUNTS:
            result = self.run("auto", eps, steps)
            if result.atr.point >= rival.atr.point:
                return result
        return None


def _seconds(result: CellResult) -> float:
    """Give the time that an attack took for one image."""
    return result.provenance.seconds_per_image


def _map_left(result: CellResult) -> float:
    """Add up the mAP that an attack leaves to the black-box targets."""
    return sum(result.scores[name].map.point for name in result.black_box)
