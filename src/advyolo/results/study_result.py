"""A study's results, and its dry run."""

from advyolo.core.tables import Entry, Number, Table
from advyolo.results.measures import CellRecord, DatasetRecord, ModelRecord, Run, ScoreRecord, accuracy_table
from advyolo.results.record import Lines, Record, Shown


class StudyPart(Record):
    show: list[str]
    cells: list[int]


class OnDataset(Record):
    dataset: DatasetRecord
    models: dict[str, ModelRecord]
    clean: dict[str, ScoreRecord]
    sizes: dict[str, dict[str, float]]
    cells: list[CellRecord]
    studies: dict[str, StudyPart]


class StudyResult(Run):
    name: str
    datasets: dict[str, OnDataset]

    def lines(self) -> Lines:
        yield from (accuracy_table(part.clean, f"Clean accuracy on {name}") for name, part in self.datasets.items())
        cells = sum(len(part.cells) for part in self.datasets.values())
        yield f"\n{cells} cells, of which {self.get('computed', 0)} had work to do."
        yield f"Report: {self._folder / 'report.html'}"


class PlannedWork(Record):
    dataset: str
    work: str
    done: bool
    seconds: float


class DryRun(Shown):
    plan: list[PlannedWork]
    seconds: float

    def lines(self) -> Lines:
        rows: list[list[Entry]] = [
            [row.dataset, row.work, "done" if row.done else "to do", Number(row.seconds / 60, ".1f")]
            for row in self.plan
        ]
        yield Table("Plan", ["dataset", "work", "state", "minutes"], rows)
        yield f"\nAbout {self.seconds / 3600:.1f} hours in all on this machine."
