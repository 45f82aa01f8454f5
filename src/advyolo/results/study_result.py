"""A study's results, and its dry run."""

from typing import Any

from advyolo.core.tables import Entry, Number, Table
from advyolo.results.measures import CellRecord, DatasetRecord, ModelRecord, Run, ScoreRecord, accuracy_table
from advyolo.results.record import Lines, Record, Shown


class StudyPart(Record):
    """One study of a spec: what to `show`, and the positions of its `cells` among those of the dataset."""

    show: list[str]
    cells: list[int]


class OnDataset(Record):
    """A spec's results on one dataset.

    `clean` has each target's score without an attack. `sizes` has each network's parameters, GFLOPs and megabytes
    and, if it is trained, its clean `map`, `map_interval` and `map50`.
    """

    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    clean: dict[str, ScoreRecord]
    sizes: dict[str, dict[str, Any]]
    cells: list[CellRecord]
    studies: dict[str, StudyPart]


class StudyResult(Run):
    """What `study` returns: the name of the spec, and its results on each dataset."""

    name: str
    datasets: dict[str, OnDataset]

    def lines(self) -> Lines:
        """Show the clean accuracy on each dataset, how much was computed, and where the report is."""
        for name, dataset in self.datasets.items():
            yield accuracy_table(dataset.clean, f"Clean accuracy on {name}")
        cells = sum(len(dataset.cells) for dataset in self.datasets.values())
        yield f"\n{cells} cells, of which {self.get('computed', 0)} had work to do."
        yield f"Report: {self._folder / 'report.html'}"


class PlannedWork(Record):
    """One training or one cell, with an estimate of the seconds that it still needs."""

    dataset: str
    work: str
    done: bool
    seconds: float


class DryRun(Shown):
    """What `study --dry-run` returns: each piece of work, and the estimated seconds for all of it."""

    plan: list[PlannedWork]
    seconds: float

    def lines(self) -> Lines:
        """Show the plan, and its time in all."""
        rows: list[list[Entry]] = [
            [row.dataset, row.work, "done" if row.done else "to do", Number(row.seconds / 60, ".1f")]
            for row in self.plan
        ]
        yield Table("Plan", ["dataset", "work", "state", "minutes"], rows)
        yield f"\nAbout {self.seconds / 3600:.1f} hours in all on this machine."
