"""`advyolo bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import torch

from advyolo.attacks.auto import AUTO, WHITE_BOX
from advyolo.attacks.presets import preset
from advyolo.commands.calling import as_list, command
from advyolo.core.errors import require
from advyolo.core.files import PathLike, write_json
from advyolo.detectors.handles import ModelLike
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Options, Setup, header
from advyolo.networks import checkpoints
from advyolo.paper.bench.race import race
from advyolo.paper.bench.step_times import time_steps
from advyolo.reports.bench_page import write_bench_report
from advyolo.results.bench_result import BenchResult

DEFAULT_LIMIT = 32


@command
def bench(
    data: PathLike,
    source: PathLike | torch.nn.Module,
    target: ModelLike | Sequence[ModelLike] = (),
    out: PathLike = "advyolo-bench",
    *,
    eps: float | Sequence[float] = (4, 8, 20),
    osfd: bool = True,
    loops: bool = True,
    seed: int = 0,
    **options: Unpack[Options],
) -> BenchResult:
    """Time an attack step against plain `loops` and, given targets, race `auto` against its rivals."""
    require(budgets := sorted({preset(AUTO, each).eps for each in as_list(eps)}), "give at least one eps")
    options["limit"] = options.get("limit") or DEFAULT_LIMIT
    folder = Path(out)
    setup = Setup.open(data, options, as_list(target), [source])
    (model,) = setup.sources
    targets = setup.targets
    dataset = setup.dataset
    require(dataset.labelled, f"{dataset.path}: a benchmark needs labels")
    setup.check(Cell(AUTO, (model,), seed))
    network = checkpoints.load(checkpoints.stored(source)).network if loops else None
    with Experiment.open(setup, folder, {"command": "bench", "data": dataset.digest}) as experiment:
        step = time_steps(model, network, dataset, setup.workers) if loops else None
        attacks, duels = race(experiment, model, targets, budgets, osfd, seed) if targets else ([], [])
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
                for result in experiment.run([Cell(attack, (each,), seed) for attack in knowing], [each])
            ],
        )
        write_json(folder / "results.json", results)
        results["report"] = str(write_bench_report(folder, results)[0])
    return results.at(folder)
