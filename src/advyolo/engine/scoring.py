"""Scoring what a target finds, and a cell's effect on its targets."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.keys import describe
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.engine.cells import Cell
from advyolo.metrics.matching import SIZES, match
from advyolo.metrics.outcomes import OBJECT_OUTCOMES, OUTCOMES, outcomes
from advyolo.metrics.precision import Ranking, mean_precision
from advyolo.metrics.rates import Estimate, defined
from advyolo.results.measures import Accuracy, CellRecord, ScoreRecord, rate_fields
from advyolo.results.summaries import Provenance

_LOST = 0.01
_FEWEST = 3  # images of a class, below which resamples of them say nothing


@dataclass(frozen=True)
class Score:
    """`images` has each image's count of each of the `OBJECT_OUTCOMES`."""

    accuracy: Accuracy
    map: Estimate
    images: list[list[int]]
    classes: dict[str, Any]  # the fields `objects` and `by_class_interval` of its record

    def record(self) -> ScoreRecord:
        return ScoreRecord(
            **self.accuracy, **self.classes, map_interval=self.map.interval(0), resampled_map=self.map.packed()
        )

    @property
    def found(self) -> list[int]:
        return [counts[0] for counts in self.images]

    def dumps(self) -> str:
        return json.dumps([self.accuracy, self.map.draws.tolist(), self.images, self.classes])

    @classmethod
    def loads(cls, text: str) -> "Score":
        accuracy, draws, *rest = json.loads(text)
        return cls(Accuracy.parse(accuracy), Estimate(np.array(draws)), *rest)


def score(detections: Iterable[Boxes], truth: Dataset, confidence: float, resamples: Array | None = None) -> Score:
    matches = []
    counts = Counter[str]()
    found = []
    for boxes, sample in zip(detections, truth.samples, strict=True):
        oriented = are_oriented(boxes, sample.boxes)
        matches.append(match(boxes, sample.boxes, oriented))
        counts.update(image := outcomes(boxes, sample.boxes, confidence, oriented))
        found.append([image[fate] for fate in OBJECT_OUTCOMES])
    ranking = Ranking(matches, len(truth.names))
    precision = ranking.precision(resamples)
    overall = Estimate(mean_precision(precision))
    classes = {name: Estimate(precision[:, at].mean(1)) for at, name in enumerate(truth.names) if truth.counts[name]}
    accuracy = Accuracy(
        map=overall.value,
        map50=defined(mean_precision(precision[:1, :, :1])[0]),
        by_class={name: each.value for name, each in classes.items()},
        by_size={size: defined(mean_precision(ranking.precision(size=size))[0]) for size in list(SIZES)[1:]},
        outcomes={outcome: counts[outcome] for outcome in OUTCOMES},
    )
    holders = Counter(truth.names[at] for sample in truth.samples for at in set(sample.boxes.objects.labels.tolist()))
    intervals = {name: each.interval(0) if holders[name] >= _FEWEST else None for name, each in classes.items()}
    return Score(accuracy, overall, found, {"objects": truth.counts, "by_class_interval": intervals})


def is_lost(found: Boxes, sample: Sample, classes: int, confidence: float) -> bool:
    """Whether no object is found, and the image alone has next to no mAP. One without objects is never lost."""
    oriented = are_oriented(found, sample.boxes)
    alone = mean_precision(Ranking([match(found, sample.boxes, oriented)], classes).precision())[0]
    return bool(alone <= _LOST) and not outcomes(found, sample.boxes, confidence, oriented)["found"]


def are_oriented(found: Boxes, truth: Boxes) -> bool:
    """Whether to use rotated IoU."""
    return found.corners is not None and truth.corners is not None


@dataclass(frozen=True)
class CellResult:
    """A cell's effect. `white_box` names the targets that are one of its sources; ATR is over `black_box`."""

    cell: Cell
    id: str
    folder: Path | None
    provenance: Provenance
    scores: dict[str, Score]
    asr: dict[str, Estimate]
    white_box: list[str]
    black_box: list[str]

    @property
    def atr(self) -> Estimate:
        return Estimate.mean(self.asr[name] for name in self.black_box)

    def record(self, knows: Mapping[str, str] | None = None) -> CellRecord:
        stated = ("name", "eps", "steps", "reconstruction", "seconds_per_image", "psnr", "ssim")
        return CellRecord(
            **{key: self.provenance[key] for key in stated},
            sources=[source.name for source in self.cell.sources],
            control=self.cell.attack.is_control,
            version=self.cell.attack.version,
            mu=self.cell.attack.mu,
            seed=self.cell.seed,
            id=self.id,
            folder="/".join(self.folder.parts[-2:]) if self.folder else None,
            **rate_fields(self.asr, self.black_box),
            white_box=self.white_box,
            knows=dict(knows or {}),
            custom=describe(self.cell.attack) != describe(self.cell.attack, once="a run"),
            scores={name: result.record() for name, result in self.scores.items()},
        )
