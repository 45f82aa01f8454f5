"""`advyolo study`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.files import PathLike, write_json
from advyolo.engine.compute.workers import Workers
from advyolo.engine.setup import header
from advyolo.engine.store.journal import check_ours, claim
from advyolo.paper.study.dry_run import plan
from advyolo.paper.study.grid import Grid
from advyolo.paper.study.spec import Spec, read_spec
from advyolo.reports.study_page import write_study_report
from advyolo.results.study_result import DryRun, StudyResult
from advyolo.settings.groups import ComputeSettings
from advyolo.settings.study import StudySettings

_SETTINGS = {"command": "study"}  # its cells carry their own, so one folder serves a spec as it changes


@command(StudySettings)
def study(settings: StudySettings) -> StudyResult | DryRun:
    """Train what a spec lacks, run the cells that `out` lacks, and write results.json and the report.

    `data` says where the spec's datasets lie: `NAME=PATH`, or a path if it has only one.
    """
    wanted = _with_data(read_spec(settings.spec), settings.data)
    folder = Path(settings.out)
    workers = Workers(settings.keywords(ComputeSettings))
    wanted = wanted if settings.limit is None else replace(wanted, limit=settings.limit)
    check_ours(folder)
    grids = [Grid(wanted, name, folder, workers) for name in wanted.datasets]
    if settings.dry_run:
        with claim(folder if folder.exists() else None, _SETTINGS) as journal:
            work = [row for grid in grids for row in plan(grid, journal)]
        return DryRun(plan=work, seconds=sum(row.seconds for row in work))
    with claim(folder, _SETTINGS) as journal, workers.started():
        for grid in grids:
            grid.train()
        runs = {grid.name: grid.run(journal) for grid in grids}
        datasets = {name: figures for name, (figures, _, _) in runs.items()}
        results = StudyResult(**header("study", workers), name=wanted.name, datasets=datasets)
        write_json(folder / "gallery.json", {name: pictures for name, (_, pictures, _) in runs.items()})
        write_json(folder / "results.json", results)
        write_study_report(folder, results)
    results["computed"] = sum(computed for _, _, computed in runs.values())
    return results.at(folder)


def _with_data(spec: Spec, places: Sequence[PathLike]) -> Spec:
    datasets = dict(spec.datasets)
    for place in map(str, places):
        name, _, path = place.partition("=")
        if name not in datasets or not path:
            require(len(datasets) == 1, f"--data {place}: expected NAME=PATH, with a NAME of {', '.join(datasets)}")
            name = next(iter(datasets))
            path = place
        datasets[name] = replace(datasets[name][0], data=path), datasets[name][1]
    return replace(spec, datasets=datasets)
