"""`advyolo study`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.files import PathLike, write_json
from advyolo.core.paths import expand_home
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

_CLAIM = {"command": "study"}  # each cell carries its own settings, so one folder serves a spec as it changes


@command(StudySettings)
def study(settings: StudySettings) -> StudyResult | DryRun:
    """Train what a spec lacks, run the cells that `out` lacks, and write results.json and the report.

    `data` says where the spec's datasets lie: `NAME=PATH`, or a path if it has only one.
    """
    spec = _with_data(read_spec(settings.spec), settings.data)
    if settings.limit is not None:
        spec = replace(spec, limit=settings.limit)
    folder = Path(settings.out)
    workers = Workers(settings.keywords(ComputeSettings))
    check_ours(folder)
    grids = [Grid(spec, name, folder, workers) for name in spec.datasets]

    if settings.dry_run:
        with claim(folder if folder.exists() else None, _CLAIM) as journal:
            work = [row for grid in grids for row in plan(grid, journal)]
        return DryRun(plan=work, seconds=sum(row.seconds for row in work))

    datasets = {}
    galleries = {}
    computed_cells = 0
    with claim(folder, _CLAIM) as journal, workers.started():
        for grid in grids:
            grid.train()
        for grid in grids:
            figures, pictures, computed = grid.run(journal)
            datasets[grid.name] = figures
            galleries[grid.name] = pictures
            computed_cells += computed
        results = StudyResult(**header("study", workers), name=spec.name, datasets=datasets)
        write_json(folder / "gallery.json", galleries)
        write_json(folder / "results.json", results)
        write_study_report(folder, results)
    results["computed"] = computed_cells
    return results.at(folder)


def _with_data(spec: Spec, places: Sequence[PathLike]) -> Spec:
    """Point a spec's datasets at the places that `--data` gives: `NAME=PATH`, or a path if it has one dataset."""
    datasets = dict(spec.datasets)
    for place in map(str, places):
        name, _, path = place.partition("=")
        if name not in datasets or not path:
            require(len(datasets) == 1, f"--data {place}: expected NAME=PATH, with a NAME of {', '.join(datasets)}")
            name = next(iter(datasets))
            path = place
        reader, split = datasets[name]
        datasets[name] = (replace(reader, data=expand_home(path)), split)
    return replace(spec, datasets=datasets)
