"""A dry run: the work that a study has left, and roughly how long it takes here."""

import math

from advyolo.engine.compute.timing import SCORING, Pace, gflops_of
from advyolo.engine.store.journal import Journal
from advyolo.engine.variants import CLEAN
from advyolo.paper.study.grid import Grid
from advyolo.paper.study.spec import BEST
from advyolo.results.study_result import PlannedWork


def plan(grid: Grid, journal: Journal) -> list[PlannedWork]:
    spec = grid.spec
    experiment = grid.experiment(journal)
    pace = Pace(experiment.workers)
    targets = experiment.setup.targets
    pixels = sum(math.prod(experiment.framing.size(sample)) for sample in experiment.dataset.samples)

    def step(name: str) -> float:
        name = spec.targets[0] if name == BEST else name
        return pace.step(gflops_of(grid.models.get(name, name), experiment.workers), pixels)

    rows = [(f"train {name}", name in grid.models, pace.training(each)) for name, each in grid.trainings.items()]
    scored = len(targets) == len(spec.targets) and experiment.is_done(CLEAN, targets)
    for planned in spec.cells:
        attack = planned.attack
        known = all(name in grid.models or name == BEST for name in planned.sources)
        attacking = attack.steps * len(attack.views) * sum(map(step, planned.sources))
        work = ", ".join([attack.summary, f"seed {planned.seed}", *planned.sources])
        done = scored and known and experiment.is_done(grid.cell(planned, grid.best(experiment)), targets)
        rows.append((work, done, attacking + SCORING * sum(map(step, spec.targets))))
    return [PlannedWork(dataset=grid.name, work=w, done=done, seconds=0.0 if done else s) for w, done, s in rows]
