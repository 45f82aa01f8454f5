"""A dry run: the work that a study has left, and roughly how long it takes here."""

from advyolo.engine.compute.timing import SCORING
from advyolo.engine.experiment import Experiment
from advyolo.engine.store.journal import Journal
from advyolo.engine.variants import CLEAN
from advyolo.paper.study.grid import Grid
from advyolo.paper.study.spec import BEST, PlannedCell
from advyolo.results.study_result import PlannedWork


def plan(grid: Grid, journal: Journal) -> list[PlannedWork]:
    """List each training and each cell on one dataset, with its estimated seconds, which are 0 if it is done."""
    experiment = grid.experiment(journal)
    rows = []
    for name, training in grid.trainings.items():
        done = name in grid.models
        seconds = 0.0 if done else experiment.pace.training(training)
        rows.append(PlannedWork(dataset=grid.name, work=f"train {name}", done=done, seconds=seconds))
    finished = _finished_cells(grid, experiment)
    for planned in grid.spec.cells:
        work = ", ".join([planned.attack.summary, f"seed {planned.seed}", *planned.sources])
        done = planned in finished
        seconds = 0.0 if done else _cell_seconds(grid, experiment, planned)
        rows.append(PlannedWork(dataset=grid.name, work=work, done=done, seconds=seconds))
    return rows


def _finished_cells(grid: Grid, experiment: Experiment) -> set[PlannedCell]:
    """Find the cells that have been scored on every target. None has if a target is untrained or was never scored."""
    targets = experiment.setup.targets
    if len(targets) < len(grid.spec.targets) or not experiment.is_done(CLEAN, targets):
        return set()
    best = grid.best_target(experiment)
    finished = set()
    for planned in grid.spec.cells:
        has_sources = all(name in grid.models or name == BEST for name in planned.sources)
        if has_sources and experiment.is_done(grid.cell(planned, best), targets):
            finished.add(planned)
    return finished


def _cell_seconds(grid: Grid, experiment: Experiment, planned: PlannedCell) -> float:
    """Estimate the seconds to attack all images and to score every target on them."""

    def step_seconds(name: str) -> float:
        """Estimate one attack step on one image. The first target stands in for the best, which is not known yet."""
        if name == BEST:
            name = grid.spec.targets[0]
        return experiment.pace.step(grid.models.get(name, name))  # an untrained model is sized by its name

    passes = planned.attack.steps * len(planned.attack.views)
    attacking = passes * sum(map(step_seconds, planned.sources))
    scoring = SCORING * sum(map(step_seconds, grid.spec.targets))
    return len(experiment.dataset) * (attacking + scoring)
