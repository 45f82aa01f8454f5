"""The attacker who has the target's weights, and follows its own gradients."""

from collections.abc import Sequence
from itertools import pairwise

from advyolo.attacks.auto import AUTO, HIDE, WHITE_BOX
from advyolo.auditing.attackers.base import Attacker, AttackRun, Brief, Listing, Untested
from advyolo.auditing.stopping import SIDE_FIGURE
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.results.knowledge import Knowledge, Obstacle


class WhiteBox(Attacker):
    """Attacks within ever larger budgets, and spends nothing on an image that a smaller budget has already lost."""

    def attack(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Attack within each budget on the way to `eps`, and then within `eps` itself.

        The smaller budgets give only side figures, so in a sampled audit they get only the first images.
        """
        cells = self._rising_cells(eps)
        on_the_way = experiment
        if self.brief.plan.samples:
            on_the_way = experiment.on(min(len(experiment.dataset), SIDE_FIGURE.steps(experiment.sizes)[0]))
        runs = []
        for smaller, larger in pairwise(cells):
            runs.append(self.run_cell(on_the_way, smaller, Listing.WHITE_BOX, full_effort=True))
            on_the_way.carry(smaller, larger, self.brief.target)
        runs.append(self.run_cell(experiment, cells[-1], Listing.WHITE_BOX, full_effort=True))
        runs += [self.run_cell(experiment, cell, Listing.WHITE_BOX) for cell in self._coarse_cells(eps)]
        return runs

    def cells(self, eps: int) -> list[Cell]:
        """List the attacks within each budget on the way to `eps`."""
        return [*self._rising_cells(eps), *self._coarse_cells(eps)]

    def attack_further(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Only hide objects. That loses a hardened target more of them than an attack that also invents some."""
        plan = self.brief.plan
        cell = plan.cell(plan.at_usual_effort(HIDE), eps, self.brief.target)
        return [self.run_cell(experiment, cell, Listing.SEARCHES)]

    def gradient_models(self) -> Sequence[Model]:
        """Return the target itself."""
        return [self.brief.target]

    def _rising_cells(self, eps: int) -> list[Cell]:
        plan = self.brief.plan
        attack = plan.at_usual_effort(WHITE_BOX)
        return [plan.cell(attack, budget, self.brief.target) for budget in budgets_up_to(eps)]

    def _coarse_cells(self, eps: int) -> list[Cell]:
        """Add `auto` against a defence, since a filter may strip the fine detail of the white-box attack."""
        plan = self.brief.plan
        target = self.brief.target
        if not target.defence or eps not in plan.budgets:
            return []
        return [plan.cell(plan.at_usual_effort(AUTO), eps, target)]


def budgets_up_to(eps: int) -> list[int]:
    """List the powers of two below `eps`, and then `eps`, so that no figure depends on which others were asked for."""
    powers = [2**exponent for exponent in range(eps.bit_length())]
    return [power for power in powers if power < eps] + [eps]


def recruit(brief: Brief) -> Sequence[Attacker | Untested]:
    """Return the white-box attacker, unless it was left out or the target has no gradients."""
    if not brief.plan.settings.white_box:
        return [Untested(Knowledge.WEIGHTS, Obstacle.NO_WHITE_BOX, "--no-white-box was given")]
    if not brief.setup.has_gradients(brief.target):
        cause = brief.target.load(brief.setup.workers.device).no_gradients
        reason = f"it has no gradients: {cause}; --wraps names a network inside it to attack through"
        return [Untested(Knowledge.WEIGHTS, Obstacle.NO_GRADIENTS, reason)]
    return [WhiteBox(brief, Knowledge.WEIGHTS, "white-box attacks", in_first_look=True)]
