"""What every attacker offers to the audit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from advyolo.attacks.auto import QUICK_STEPS
from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.auditing.plan import Plan
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.results.audit_result import AttackCell
from advyolo.results.knowledge import Knowledge, Obstacle
from advyolo.training.job import Training


class Brief(NamedTuple):
    """What attackers are told: the audit's `plan`, their `target`, and the `setup`, framed for that target."""

    plan: Plan
    setup: Setup
    target: Model
    all_targets: Sequence[Model]


class Untested(NamedTuple):
    """Why the attacker who `knows` this much cannot be tested: an `obstacle` for programs, a `reason` for people."""

    knows: Knowledge
    obstacle: Obstacle
    reason: str


class Listing(StrEnum):
    """The list of the results in which an attack's record stands."""

    ATTACKS = "attacks"
    WHITE_BOX = "white_box"
    ADAPTIVE = "adaptive"
    SEARCHES = "searches"


class AttackRun(NamedTuple):
    """One attack that was run on the target: the images that it made, and the record of its effect."""

    variant: ImageVariant
    cell: AttackCell
    listing: Listing
    broken_gradients: Sequence[str] = ()  # the images on which its gradients were zero or not finite


@dataclass(eq=False)
class Attacker(ABC):
    """Someone who attacks one target, and who `knows` that much of it. `title` names their stage of the audit.

    An attacker attacks through its `sources`. If it needs a `training` first, the audit runs that, and then puts the
    trained network in `sources`, under the name `trained_name`.
    """

    brief: Brief
    knows: Knowledge
    title: str
    sources: Sequence[Model] = ()
    training: Training | None = None
    trained_name: str = ""
    in_first_look: bool = field(default=False, kw_only=True)  # it is quick enough for the first report

    @abstractmethod
    def attack(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Attack the experiment's images within `eps`. What was computed before costs nothing."""

    @abstractmethod
    def cells(self, eps: int) -> list[Cell]:
        """List the attacks that `attack` has to run within `eps`, so that its time can be estimated."""

    def budgets(self) -> list[int]:
        """List each ε that it attacks within."""
        return self.brief.plan.budgets

    def attack_further(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Run the attacks that are worth their time only where the target has withstood the usual ones."""
        return []

    def gradient_models(self) -> Sequence[Model]:
        """List the models whose gradients it follows, so that those can be tested."""
        return self.sources

    @property
    def uses_gradients(self) -> bool:
        """Whether it attacks by gradients, and so stands for an attacker who `knows` that much, as noise does not."""
        return bool(self.gradient_models() or self.training)

    def run_cell(self, experiment: Experiment, cell: Cell, listing: Listing, full_effort: bool = False) -> AttackRun:
        """Run one attack on the target. With `full_effort`, it counts as a measurement of this attacker."""
        name = self.brief.target.name
        (result,) = experiment.run([cell], [self.brief.target])
        # A source that turns out to be the target gives its weights away, but a transfer attack wastes them.
        knows = Knowledge.WEIGHTS if name in result.white_box else self.knows
        record = AttackCell.parse(result.record({name: knows}))
        record["full_effort"] = {name: full_effort and knows is self.knows}
        return AttackRun(cell, record, listing, result.provenance.broken_gradients)


Recruit = Callable[[Brief], Sequence[Attacker | Untested]]


def has_full_effort(attack: Attack, own: Attack) -> bool:
    """Say whether an attack is an attacker's `own`, unchanged but for ε, with at least a quick audit's steps."""
    return attack == preset(own, attack.eps, attack.steps) and attack.steps >= QUICK_STEPS[own.name]
