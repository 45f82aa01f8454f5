"""Attackers who never see the target. They attack sources of their own, and rely on that to transfer."""

import shlex
from collections.abc import Sequence

from advyolo.attacks.auto import AUTO
from advyolo.auditing.attackers.base import Attacker, AttackRun, Brief, Listing, Untested, has_full_effort
from advyolo.core.errors import require
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.judge.advice import ANY_BASE
from advyolo.networks.checkpoints import Stored
from advyolo.results.knowledge import Knowledge, Obstacle
from advyolo.training.sources import attacker_source


class Transfer(Attacker):
    """Runs the audit's transfer attacks on its sources, which attack together."""

    def attack(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Run each transfer attack, and `auto` through the target's defence where nothing else goes through it."""
        runs = []
        for cell in self._plain_cells(eps):
            # An attack that ignores the defence does not measure an attacker who knows of it.
            is_own = has_full_effort(cell.attack, AUTO) and not self.brief.target.defence
            runs.append(self.run_cell(experiment, cell, Listing.ATTACKS, is_own and self._sources_are_trained_in_full))
        for cell in self._adaptive_cells(eps):
            runs.append(self.run_cell(experiment, cell, Listing.ADAPTIVE, self._sources_are_trained_in_full))
        return runs

    def cells(self, eps: int) -> list[Cell]:
        """List the transfer attacks, and the one through the defence."""
        return [*self._plain_cells(eps), *self._adaptive_cells(eps)]

    def gradient_models(self) -> Sequence[Model]:
        """Return the sources, behind the target's defence if it has one."""
        defence = self.brief.target.defence
        return [source.defended(defence) for source in self.sources] if defence else self.sources

    @property
    def _sources_are_trained_in_full(self) -> bool:
        """Whether no clock may have ended a source's training."""
        return self.training is None or self.brief.plan.settings.source_minutes is None

    def _plain_cells(self, eps: int) -> list[Cell]:
        plan = self.brief.plan
        return [plan.cell(attack, eps, *self.sources) for attack in plan.transfer_attacks]

    def _adaptive_cells(self, eps: int) -> list[Cell]:
        """Attack through the defence, unless the attacker faced does that by the target's own gradients."""
        plan, setup, target, _ = self.brief
        faces_white_box = plan.knows is Knowledge.WEIGHTS and plan.settings.white_box and setup.has_gradients(target)
        if not target.defence or faces_white_box:
            return []
        return [plan.cell(plan.at_usual_effort(AUTO), eps, *self.gradient_models())]


def recruit(brief: Brief) -> Sequence[Attacker | Untested]:
    """Return an attacker for the given sources and one for each base; without given sources, one from scratch too."""
    plan = brief.plan
    setup = brief.setup
    require(not plan.bases or plan.transfer_attacks, "--base needs an attack other than noise")
    require(
        not plan.bases or setup.train_set,
        "--base needs labelled images to fine-tune on; without them, give it as a --source",
    )
    attackers = []
    if plan.transfer_attacks:
        if sources := _given_sources(brief):
            attackers.append(_with_given_sources(brief, sources))
        for base in dict.fromkeys(plan.bases):
            attackers.append(_with_own_source(brief, base, attackers))
        if setup.train_set and not setup.sources:
            attackers.append(_with_own_source(brief, None, attackers))
    # The audit reports these only for the attackers that turn out not to have attacked.
    return [*attackers, _why_no_data_attacker(brief, bool(attackers)), _why_no_base_attacker(brief)]


def _given_sources(brief: Brief) -> list[Model]:
    """Return the user's sources. With none, and nothing to train one on, the targets attack one another."""
    plan, setup, target, all_targets = brief
    if setup.sources or setup.train_set:
        # The network inside the target serves the white-box attacker instead.
        return [source for source in setup.sources if not (target.wraps and source.digest == target.wraps.digest)]
    with_gradients = [model for model in all_targets if not model.defence and setup.has_gradients(model)]
    require(
        with_gradients, f"{setup.dataset.path}: has nothing to train on, and no target has gradients; give --source"
    )
    white_box_does_better = len(all_targets) == 1 and plan.settings.white_box and not plan.named_attacks
    return [] if white_box_does_better else with_gradients


def _with_given_sources(brief: Brief, sources: Sequence[Model]) -> Transfer:
    """Make the attacker who has these sources. It knows `base` if any of them began from other weights."""
    plan = brief.plan
    setup = brief.setup
    for attack in plan.transfer_attacks:
        setup.check(plan.cell(attack, plan.headline_eps, *sources))
    from_base = any(source.load(setup.workers.device).base for source in sources)
    names = ", ".join(source.name for source in sources)
    return Transfer(brief, Knowledge.BASE if from_base else Knowledge.DATA, f"transfer attacks from {names}", sources)


def _with_own_source(brief: Brief, base: Stored | None, earlier: Sequence[Attacker]) -> Transfer:
    """Make the attacker who trains a source: from the public weights `base`, or else from scratch."""
    plan, setup, _, all_targets = brief
    assert setup.train_set is not None
    for attack in plan.transfer_attacks:
        setup.check(plan.cell(attack, plan.headline_eps))
    training = attacker_source(
        setup.train_set,
        setup.framing.imgsz,
        tile=plan.settings.tile,
        class_map=setup.origin.class_map,
        base=base,
        full=plan.settings.full,
        minutes=plan.settings.source_minutes,
    )
    if not training.cached_path.exists():
        training.dataset.verify()
    name = f"attacker-{training.cached_path.stem}"
    if len({model.load(setup.workers.device).imgsz for model in all_targets}) > 1:
        name += f"-{setup.framing.imgsz}px"
    taken = {model.name for model in [*all_targets, *setup.sources]} | {each.trained_name for each in earlier}
    if name in taken:
        name += f"-{training.key[:6]}"
    knows = Knowledge.DATA if base is None else Knowledge.BASE
    return Transfer(brief, knows, f"transfer attacks from {name}", training=training, trained_name=name)


def _why_no_data_attacker(brief: Brief, has_attackers: bool) -> Untested:
    """Say why no attacker might know only the data."""
    if not brief.plan.transfer_attacks:
        return Untested(Knowledge.DATA, Obstacle.ONLY_NOISE, "only noise was run")
    if brief.setup.sources or (has_attackers and brief.setup.train_set):
        reason = "every source began from other weights, or is this detector"
        return Untested(Knowledge.DATA, Obstacle.OTHER_SOURCES, reason)
    reason = "there are no labelled images to train a source on; give a --source"
    return Untested(Knowledge.DATA, Obstacle.NO_TRAINING_IMAGES, reason)


def _why_no_base_attacker(brief: Brief) -> Untested:
    """Say why no attacker might know public weights."""
    dataset = brief.setup.dataset
    if not dataset.labelled or len(dataset.every_image) < 2:
        return Untested(
            Knowledge.BASE, Obstacle.NO_TRAINING_IMAGES, "there are no labelled images to fine-tune them on"
        )
    if base := brief.target.load(brief.setup.workers.device).base:
        reason = f"add --base {shlex.quote(base)}, from which this detector began"
    else:
        reason = f"add --base {ANY_BASE}"
    return Untested(Knowledge.BASE, Obstacle.NO_BASE, reason)
