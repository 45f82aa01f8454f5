"""Random changes within ε, which need no knowledge. An attack that takes no more than they do is broken."""

from advyolo.auditing.attackers.base import Attacker, AttackRun, Brief, Listing
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.results.knowledge import Knowledge


class Noise(Attacker):
    """Moves every pixel by ε, up or down at random."""

    def attack(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Score the target under each kind of noise."""
        return [self.run_cell(experiment, cell, Listing.ATTACKS) for cell in self.cells(eps)]

    def cells(self, eps: int) -> list[Cell]:
        """List a cell for each kind of noise."""
        plan = self.brief.plan
        return [plan.cell(noise, eps) for noise in plan.noises]


def recruit(brief: Brief) -> list[Attacker]:
    """Return the one attacker who adds noise."""
    return [Noise(brief, Knowledge.DATA, "noise", in_first_look=True)]
