"""The result of `evaluate`, and its warning that an mAP is too low to be the detector's own fault."""

from collections.abc import Mapping

from advyolo.core.tables import Entry, Number, Table, percent
from advyolo.results.measures import Accuracy
from advyolo.results.record import Lines, Shown

NEAR_ZERO_MAP = 0.05


class TargetAccuracy(Accuracy):
    """One target's accuracy, with what the dataset's reader `skipped` and the `warnings` about this figure.

    `confidence` is the operating confidence, at which its recall and its false alarms were counted.
    """

    confidence: float
    skipped: list[str]
    warnings: list[str]


class Evaluation(Shown):
    """Each target's `TargetAccuracy`, under the target's name."""

    def lines(self) -> Lines:
        """Give the table of accuracy, and then each target's warnings."""
        yield self._table()
        for name, accuracy in self.items():
            for warning in accuracy.warnings:
                yield f"\nWarning for {name}: {warning}"

    def _table(self) -> Table:
        """Tabulate each target's mAP, recall and false alarms."""
        rows: list[list[Entry]] = []
        for name, accuracy in self.items():
            false_alarms = Number(accuracy.false_alarms_per_image, ".2f")
            rows.append([name, Number(accuracy.map), Number(accuracy.map50), percent(accuracy.recall), false_alarms])
        confidence = next(iter(self.values())).confidence  # all targets share it
        note = f"Recall and false alarms are at confidence {confidence:g} and IoU 0.5."
        return Table("Accuracy", ["target", "mAP", "mAP50", "recall", "false alarms an image"], rows, note)


def near_zero_warnings(accuracy: Accuracy, attacked: bool) -> list[str]:
    """Warn of an mAP near zero, which more often means a wrong set-up than a bad detector. Otherwise list nothing.

    `attacked` says that the images are an adversarial dataset, where a low mAP may be just what was wanted.
    """
    if accuracy.map is None or accuracy.map >= NEAR_ZERO_MAP:
        return []
    opening = f"its mAP of {accuracy.map:.3f} is near zero."
    if attacked:
        clue = "These images were attacked, which may explain it. If the clean ones give the same, check:"
    else:
        clue = f"{_clue(accuracy.outcomes)} Check:"
    causes = [
        "- the class names and their order, which `advyolo info` and `advyolo data` list; --class-map renames them",
        "- the input size, against the one that the detector was trained at; set it with --imgsz, or try --tile",
        "- the colour order and the normalisation that the detector expects; it is given RGB",
        "- the label format, and that of a results file; `advyolo data --draw DIR` shows the labels as they are read",
    ]
    return ["\n".join([f"{opening} {clue}", *causes])]


def _clue(outcomes: Mapping[str, int]) -> str:
    """Say what the confident detections suggest about the cause."""
    if outcomes["mislabelled"] > outcomes["found"] + outcomes["displaced"]:
        return "Where its boxes fit an object, they mostly have another class, so the class order is the likely cause."
    if outcomes["displaced"] + outcomes["invented"] > outcomes["found"]:
        return "Its confident boxes mostly do not fit the labels."
    if outcomes["found"] == 0:
        return "It has no confident detections."
    return "It finds few of the objects."
