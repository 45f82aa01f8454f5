"""`advyolo bench`."""

from pathlib import Path

from advyolo.attacks.auto import AUTO, WHITE_BOX
from advyolo.attacks.presets import preset
from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.files import write_json
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup, header
from advyolo.networks import checkpoints
from advyolo.paper.bench.race import race
from advyolo.paper.bench.step_times import time_steps
from advyolo.reports.bench_page import write_bench_report
from advyolo.results.bench_result import BenchResult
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
    (model,) = setup.sources
    targets = setup.targets
    dataset = setup.dataset
    require(dataset.labelled, f"{dataset.path}: a benchmark needs labels")
    setup.check(Cell(AUTO, (model,), settings.seed))
    network = checkpoints.load(checkpoints.stored(settings.source)).network if settings.loops else None
    with Experiment.open(setup, folder, {"command": "bench", "data": dataset.digest}) as experiment:
        step = time_steps(model, network, dataset, setup.workers) if settings.loops else None
        attacks, duels = (
            race(experiment, model, targets, budgets, settings.osfd, settings.seed) if targets else ([], [])
        )
        knowing = [preset(attack, budgets[0]) for attack in (AUTO, WHITE_BOX)]
        results = BenchResult(
            **header("bench", setup.workers),
            dataset=setup.dataset_record(),
            models=setup.model_records([model, *targets]),
            step=step,
            attacks=attacks,
            duels=duels,
            white_box=[
                result.record()
                for each in filter(setup.has_gradients, targets)
                for result in experiment.run([Cell(attack, (each,), settings.seed) for attack in knowing], [each])
            ],
        )
        write_json(folder / "results.json", results)
        results["report"] = str(write_bench_report(folder, results)[0])
    return results.at(folder)
