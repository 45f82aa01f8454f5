"""Transfer rate against time: `auto` at ever more steps, against the paper's method and OSFD."""

from collections.abc import Sequence

import numpy as np

from advyolo.attacks.presets import PAPER, preset
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult
from advyolo.metrics.rates import defined
from advyolo.results.bench_result import Duel
from advyolo.results.measures import CellRecord

_LADDER = (1, 2, 3, 5, 8, 12, 20, 30, 50)


def race(
    experiment: Experiment, source: Model, targets: Sequence[Model], budgets: Sequence[float], osfd: bool, seed: int
) -> tuple[list[CellRecord], list[Duel]]:
    results: dict[Cell, CellResult] = {}

    def run(name: str, eps: float, steps: int | None = None) -> CellResult:
        cell = Cell(preset(name, eps, steps), (source,), seed)
        return results.setdefault(cell, experiment.run([cell], targets)[0])

    duels = []
    for eps in budgets:
        run("noise", eps)
        for name in (PAPER, "osfd") if osfd and eps == min(budgets) else (PAPER,):
            rival = run(name, eps)
            usual = run("auto", eps)
            # The ladder ends at the first rung that reaches the rival, so it runs lazily.
            first = next((r for steps in _LADDER if (r := run("auto", eps, steps)).atr.point >= rival.atr.point), None)
            equal = usual
            if name != PAPER:  # the paper's method meets auto as it comes; OSFD, auto with nearly its time
                equal = run("auto", eps, max(1, int(0.9 * usual.cell.attack.steps * _seconds(rival) / _seconds(usual))))
            duels.append(
                Duel(
                    rival=name,
                    eps=int(eps),
                    atr=rival.atr.value,
                    seconds=_seconds(rival),
                    reached_at_steps=first.cell.attack.steps if first else None,
                    reached_in_share_of_time=_seconds(first) / _seconds(rival) if first else None,
                    auto_steps=equal.cell.attack.steps,
                    auto_atr=equal.atr.value,
                    auto_share_of_time=_seconds(equal) / _seconds(rival),
                    map_left_ratio=defined(_map_left(equal) / (_map_left(rival) or np.nan)),
                    lead=equal.atr.minus(rival.atr),
                )
            )
    return [result.record() for result in results.values()], duels


def _seconds(result: CellResult) -> float:
    return result.provenance.seconds_per_image


def _map_left(result: CellResult) -> float:
    return sum(result.scores[name].map.point for name in result.black_box)
