"""The result of `advyolo train`."""

from advyolo.core.tables import Number
from advyolo.results.record import Lines
from advyolo.results.summaries import Trained

_NOTABLE_DROP = 0.03


class TrainResult(Trained):
    """A trained checkpoint and its accuracy. Only one that went on from another has figures from before."""

    map: float | None
    map50: float | None
    map_before: float | None
    map50_before: float | None
    split: str
    skipped: list[str]

    def lines(self) -> Lines:
        """Say what was written, and how accurate it is."""
        yield from super().lines()
        yield f"On split {self.split}: mAP {Number(self.map)}, mAP50 {Number(self.map50)}."
        if self.map_before is None or self.map is None:
            return
        yield f"Before training: mAP {Number(self.map_before)}, mAP50 {Number(self.map50_before)}."
        if self.map < (1 - _NOTABLE_DROP) * self.map_before:
            yield "It is less accurate on these images than the checkpoint that it began from, which is unchanged."
