"""`advyolo bench`."""

from pathlib import Path
from typing import Any

from advyolo.attacks.auto import AUTO, WHITE_BOX
from advyolo.attacks.presets import preset
from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.files import write_json
from advyolo.detectors.handles import Model, stored_or_fetched
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup, header
from advyolo.networks import checkpoints
from advyolo.paper.bench.race import race
from advyolo.paper.bench.step_times import time_steps
from advyolo.reports.bench_page import write_bench_report
from advyolo.results.bench_result import BenchResult
from advyolo.results.measures import CellRecord
from advyolo.settings.bench import BenchSettings
from advyolo.settings.groups import EngineSettings

DEFAULT_LIMIT = 32


@command(BenchSettings)
def bench(settings: BenchSettings) -> BenchResult:
    """Time an attack step against plain `loops` and, given targets, race `auto` against its rivals."""
    budgets = sorted({preset(AUTO, each).eps for each in settings.eps})
    options = settings.keywords(EngineSettings) | {"limit": settings.limit or DEFAULT_LIMIT}
    folder = Path(settings.out)
    setup = Setup.open(settings.data, options, settings.target, [settings.source])
    (source,) = setup.sources
    dataset = setup.dataset
    require(dataset.labelled, f"{dataset.path}: a benchmark needs labels")
    setup.check(Cell(AUTO, (source,), settings.seed))
    network = checkpoints.load(stored_or_fetched(settings.source)).network if settings.loops else None

    with Experiment.open(setup, folder, {"command": "bench", "data": dataset.digest}) as experiment:
        step = time_steps(source, network, dataset, setup.workers) if settings.loops else None
        attacks: list[Any] = []
        duels: list[Any] = []
        if setup.targets:
            attacks, duels = race(experiment, source, setup.targets, budgets, settings.osfd, settings.seed)
        white_box = []
        for target in filter(setup.has_gradients, setup.targets):
            white_box += _white_box_cells(experiment, target, budgets[0], settings.seed)
        results = BenchResult(
            **header("bench", setup.workers),
            dataset=setup.dataset_record(),
            models=setup.model_records([source, *setup.targets]),
            step=step,
            attacks=attacks,
            duels=duels,
            white_box=white_box,
        )
        write_json(folder / "results.json", results)
        page, *_ = write_bench_report(folder, results)
    results["report"] = str(page)
    return results.at(folder)


def _white_box_cells(experiment: Experiment, target: Model, eps: float, seed: int) -> list[CellRecord]:
    """Attack a target by its own gradients, with the transfer attack and with the white-box attack."""
    cells = [Cell(preset(attack, eps), (target,), seed) for attack in (AUTO, WHITE_BOX)]
    return [result.record() for result in experiment.run(cells, [target])]
