"""The result of `audit --dry-run`."""

from advyolo.core.progress import roughly
from advyolo.core.tables import Entry, Table
from advyolo.results.record import Lines, Record, Shown


class PlannedStage(Record):
    """One stage of an audit, with the time that it still needs."""

    title: str
    done: bool
    seconds: float


class AuditPlan(Shown):
    """What an audit of so many `images` would do. If `sampled`, each measurement takes only as many as it needs."""

    images: int
    sampled: bool
    plan: list[PlannedStage]
    seconds: float

    def lines(self) -> Lines:
        """Yield the table of the stages, and their time in all."""
        rows: list[list[Entry]] = [
            [stage.title, "done" if stage.done else roughly(stage.seconds)] for stage in self.plan
        ]
        yield Table("Plan", ["stage", "time"], rows)
        used = "as many as each figure needs" if self.sampled else "all"
        yield f"\nThe plan takes {roughly(self.seconds)} here, on {used} of the {self.images:,} images."
        yield "Until it has been attacked, a target is taken to be an ordinary one; a hardened one takes longer."
