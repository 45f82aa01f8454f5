"""Roughly how long an audit's stages take."""

import math
from collections.abc import Sequence

from advyolo.auditing.plan import Plan, SourceGroup
from advyolo.auditing.white_box import below
from advyolo.detectors.handles import Model
from advyolo.engine.compute.timing import SCORING, Pace, gflops_of
from advyolo.engine.experiment import Experiment
from advyolo.networks.checkpoints import Stored

_FIRST_GFLOPS = 130  # for one pass of every target over the first images: sixteen for one nano model at 640 px
_FEWEST = 4
_MOST = 24
_STILL_STANDING = 0.4  # of the images, after each budget


def first_images(experiment: Experiment, targets: Sequence[Model]) -> int:
    """How many images the first verdict gets; none, where all of them are hardly more. No clock decides it."""
    each = sum(gflops_of(target, experiment.workers) for target in targets) * (experiment.framing.imgsz / 640) ** 2
    count = min(max(_FEWEST, round(_FIRST_GFLOPS / each)), _MOST) if each else 0
    return count if 2 * count <= len(experiment.dataset) else 0


def white_box(experiment: Experiment, plan: Plan, targets: Sequence[Model]) -> float:
    rungs = set()
    waiting = list(plan.budgets)
    while waiting:
        rungs.add(eps := waiting.pop())
        waiting += [below(eps)] * bool(below(eps))
    steps = (plan.white_box.steps if plan.white_box else 0) * sum(_STILL_STANDING**n for n in range(len(rungs)))
    scored = 1 + len(plan.budgets) * len(plan.controls) + len(rungs)
    return _seconds(experiment, targets, steps) + scoring(experiment, scored)


def transfer(experiment: Experiment, plan: Plan, team: SourceGroup) -> float:
    pace = Pace(experiment.workers)
    steps = sum(attack.steps * len(attack.views) for attack in plan.attacks)
    attacking = _seconds(experiment, [team.training.model] if team.training else team.models, steps)
    training = pace.training(team.training) if team.training else 0
    return len(plan.budgets) * (attacking + scoring(experiment, len(plan.attacks))) + training


def scoring(experiment: Experiment, versions: int) -> float:
    return _seconds(experiment, experiment.setup.targets, SCORING * versions)


def _seconds(experiment: Experiment, models: Sequence[Model | str | Stored], steps: float) -> float:
    gflops = sum(gflops_of(model, experiment.workers) for model in models)
    return steps * Pace(experiment.workers).step(gflops, _pixels(experiment))


def _pixels(experiment: Experiment) -> int:
    return sum(math.prod(experiment.framing.size(sample)) for sample in experiment.dataset.samples)
