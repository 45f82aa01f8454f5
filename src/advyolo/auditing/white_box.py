"""Attacking a target by its own gradients, at ever larger budgets, without work on what is already lost."""

from collections.abc import Callable

from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult


def below(eps: int) -> int:
    """The budget that comes before: a power of two, so that no figure depends on which others were asked for."""
    return 1 << (eps - 1).bit_length() >> 1 if eps > 1 else 0


class Climb:
    def __init__(self, experiment: Experiment, cell: Callable[[int], Cell], target: Model) -> None:
        self._experiment = experiment
        self._cell = cell
        self._target = target
        self.results: dict[int, CellResult] = {}

    def to(self, eps: int) -> CellResult:
        if eps not in self.results:
            if below(eps):
                self._experiment.carry(self.to(below(eps)).cell, self._cell(eps), self._target)
            (self.results[eps],) = self._experiment.run([self._cell(eps)], [self._target])
        return self.results[eps]
