"""`advyolo study`."""

from pathlib import Path

from advyolo.commands.calling import command
from advyolo.core.files import write_json
from advyolo.engine.compute.workers import Workers
from advyolo.engine.setup import header
from advyolo.engine.store.journal import check_ours, claim
from advyolo.paper.study.dry_run import plan
from advyolo.paper.study.grid import Grid
from advyolo.paper.study.overrides import with_overrides
from advyolo.paper.study.spec import read_spec
from advyolo.reports.study_page import write_study_report
from advyolo.results.study_result import DryRun, StudyResult
from advyolo.settings.groups import ComputeSettings
from advyolo.settings.study import StudySettings

_CLAIM = {"command": "study"}  # each cell carries its own settings, so one folder serves a spec as it changes


@command(StudySettings)
def study(settings: StudySettings) -> StudyResult | DryRun:
    """Train what a spec lacks, run the cells that `out` lacks, and write results.json and the report.

    `data` says where the spec's datasets lie: `NAME=PATH`, or a path if it has only one. `model` gives the files of
    models that are already trained, each as `NAME=PATH`, or as `DATASET/NAME=PATH` if the spec has several datasets.
    """
    spec = with_overrides(read_spec(settings.spec), settings)
    folder = Path(settings.out)
    workers = Workers(settings.keywords(ComputeSettings))
    check_ours(folder)
    grids = [Grid(spec, name, folder, workers) for name in spec.datasets]

    if settings.dry_run:
        existing_folder = folder if folder.exists() else None  # a dry run makes no folder
        with claim(existing_folder, _CLAIM) as journal:
            work = [row for grid in grids for row in plan(grid, journal)]
        return DryRun(plan=work, seconds=sum(row.seconds for row in work))

    with claim(folder, _CLAIM) as journal, workers.started():
        for grid in grids:
            grid.train()
        runs = {grid.name: grid.run(journal) for grid in grids}
        datasets = {name: run.record for name, run in runs.items()}
        results = StudyResult(**header("study", workers), name=spec.name, datasets=datasets)
        write_json(folder / "gallery.json", {name: run.pictures for name, run in runs.items()})
        write_json(folder / "results.json", results)
        write_study_report(folder, results)
    results["computed"] = sum(run.computed for run in runs.values())
    return results.at(folder)
