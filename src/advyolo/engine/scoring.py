"""Turning what a target found on a sample of images into a score, and a cell's scores into its result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from advyolo.core.boxes import Array, Boxes
from advyolo.core.keys import describe
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.ground_scale import square_kilometres
from advyolo.datasets.scene_tiles import share_of_image
from advyolo.engine.cells import Cell
from advyolo.metrics.matching import Matches, are_oriented, match
from advyolo.metrics.outcomes import OBJECT_OUTCOMES, OUTCOMES, outcomes
from advyolo.metrics.precision import Ranking, mean_precision
from advyolo.metrics.rates import Estimate, defined, effective_count
from advyolo.metrics.recall import OBJECT_SIZES, Recall, Tally
from advyolo.results.measures import Accuracy, CellRecord, ConfidenceRow, Draws, ScoreRecord, rate_fields
from advyolo.results.summaries import Provenance

_LOST_MAP = 0.01
_MIN_HOLDERS = 3  # images with a class, below which resamples say nothing of its AP
_CONFIDENCES = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_FROM_PROVENANCE = ("name", "eps", "steps", "reconstruction", "seconds_per_image", "psnr", "ssim", "largest_change")
_Fields = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """One target's figures on one sample of images.

    `images` has each image's count of each of the `OBJECT_OUTCOMES`. `details` has the fields that its record has
    beyond its `accuracy`.
    """

    accuracy: Accuracy
    map: Estimate
    recall: Estimate
    false_alarms_per_image: Estimate
    images: list[list[int]]
    details: dict[str, Any]

    @property
    def found(self) -> list[int]:
        """The number of objects found in each image."""
        return [counts[0] for counts in self.images]

    def draws(self) -> Draws:
        """Give its estimates with their resamples, packed for a results file."""
        return Draws(
            map=self.map.packed(),
            recall=self.recall.packed(),
            false_alarms=self.false_alarms_per_image.packed(),
            effective_images=self.map.images,
        )

    def with_details(self, **details: Any) -> "Score":
        """Give the same score with more fields for its record."""
        return replace(self, details=self.details | details)

    def record(self) -> ScoreRecord:
        """Give the score as results hold it."""
        return ScoreRecord.parse(
            {
                **self.accuracy,
                **self.details,
                "map_interval": self.map.interval(0),
                "recall_interval": self.recall.interval(0),
                "resampled_map": self.map.packed(),
                "resampled_recall": self.recall.packed(),
                "resampled_false_alarms": self.false_alarms_per_image.packed(),
                "effective_images": self.map.images,
            }
        )

    def as_plain_data(self) -> dict[str, Any]:
        """Give all of the score, unrounded, in a form that the journal can hold."""
        return {
            "accuracy": self.accuracy,
            "map": self.map.draws.tolist(),
            "recall": self.recall.draws.tolist(),
            "false_alarms_per_image": self.false_alarms_per_image.draws.tolist(),
            "effective_images": self.map.images,
            "images": self.images,
            "details": self.details,
        }

    @classmethod
    def from_plain_data(cls, data: dict[str, Any]) -> "Score":
        """Undo `as_plain_data`."""
        estimates = {
            name: Estimate(np.array(data[name]), data["effective_images"], data["details"]["sampled"])
            for name in ("map", "recall", "false_alarms_per_image")
        }
        return cls(Accuracy.parse(data["accuracy"]), **estimates, images=data["images"], details=data["details"])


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
        """The mean ASR of the black-box targets."""
        return Estimate.mean(self.asr[name] for name in self.black_box)

    def record(self, knows: Mapping[str, str] | None = None) -> CellRecord:
        """Give it as results hold it. `knows` says what the attacker knew of each target."""
        attack = self.cell.attack
        has_users_part = describe(attack) != describe(attack, once="any run")  # only such a part depends on the run
        return CellRecord(
            **{key: self.provenance[key] for key in _FROM_PROVENANCE},
            sources=[source.name for source in self.cell.sources],
            control=attack.is_control,
            version=attack.version,
            mu=attack.mu,
            seed=self.cell.seed,
            id=self.id,
            folder="/".join(self.folder.parts[-2:]) if self.folder else None,
            **rate_fields(self.asr, self.black_box),
            white_box=self.white_box,
            knows=dict(knows or {}),
            custom=has_users_part,
            scores={name: score.record() for name, score in self.scores.items()},
        )


class Harm(NamedTuple):
    """How a target fared on one image alone. `map` is None if the image has no objects."""

    map: float | None
    found: int
    false_weight: float  # the sum of the squared scores of the false detections, to which the confident ones add most

    @property
    def is_lost(self) -> bool:
        """Whether no object is found, and next to no mAP is left. An image without objects is never lost."""
        return self.map is not None and self.map <= _LOST_MAP and not self.found


def harm_to(found: Boxes, sample: Sample, classes: int, confidence: float) -> Harm:
    """Score one image on its own."""
    matches = match(found, sample.boxes, are_oriented(found, sample.boxes))
    return Harm(
        map=defined(mean_precision(Ranking([matches], classes).precision())[0]),
        found=int((matches.finder_scores >= confidence).sum()),
        false_weight=float(np.square(matches.false_scores).sum()),
    )


def score(
    detections: Iterable[Boxes],
    truth: Dataset,
    confidence: float,
    resamples: Array | None = None,
    sampled: bool = False,
) -> Score:
    """Score the detections on each image of `truth`.

    `resamples` [resample, image] say how often each image counts, first in the sample itself and then in each bootstrap
    resample. Without them, every image counts once and there are no intervals. `truth` is `sampled` if it is not the
    whole dataset.
    """
    if resamples is None:
        resamples = np.ones((1, len(truth)), np.uint8)
    matches = []
    totals = Counter[str]()
    by_image = []
    for found, sample in zip(detections, truth.samples, strict=True):
        oriented = are_oriented(found, sample.boxes)
        matches.append(match(found, sample.boxes, oriented))
        counts = outcomes(found, sample.boxes, confidence, oriented)
        totals.update(counts)
        by_image.append([counts[outcome] for outcome in OBJECT_OUTCOMES])

    tally = Tally(matches, resamples, sampled)
    has_objects = np.array([len(image.objects) > 0 for image in matches])
    overall_map, precision_figures, precision_details = _precision(matches, truth, resamples, sampled)
    overall_recall, recall_figures, recall_details = _recall(tally, truth, confidence)
    alarms_per_image, alarm_figures, alarm_details = _false_alarms(tally, truth, confidence)
    accuracy = Accuracy(
        **precision_figures,
        **recall_figures,
        **alarm_figures,
        outcomes={outcome: totals[outcome] for outcome in OUTCOMES},
    )
    sizes = {"images": len(truth), "images_with_objects": int(has_objects.sum()), "sampled": sampled}
    details = precision_details | recall_details | alarm_details | sizes
    return Score(accuracy, overall_map, overall_recall, alarms_per_image, by_image, details)


def _precision(
    matches: Sequence[Matches], truth: Dataset, resamples: Array, sampled: bool
) -> tuple[Estimate, _Fields, _Fields]:
    """Give the mAP, the fields of `Accuracy` that are about AP, and the intervals of the classes."""
    ranking = Ranking(matches, len(truth.names))
    precision = ranking.precision(resamples)
    sample_weights = resamples[:1]
    holds = np.array([np.bincount(image.objects, minlength=len(truth.names)) > 0 for image in matches])
    overall = Estimate(mean_precision(precision), effective_count(resamples[0, holds.any(1)]), sampled)
    by_class = {}
    intervals = {}
    for label, name in enumerate(truth.names):
        if truth.counts[name]:
            holder_weights = resamples[0, holds[:, label]]
            estimate = Estimate(precision[:, label].mean(1), effective_count(holder_weights), sampled)
            by_class[name] = estimate.value
            intervals[name] = estimate.interval(0) if len(holder_weights) >= _MIN_HOLDERS else None
    figures = {
        "map": overall.value,
        "map50": defined(mean_precision(precision[:1, :, :1])[0]),
        "by_class": by_class,
        "by_size": {size: defined(mean_precision(ranking.precision(sample_weights, size))[0]) for size in OBJECT_SIZES},
    }
    return overall, figures, {"by_class_interval": intervals}


def _recall(tally: Tally, truth: Dataset, confidence: float) -> tuple[Estimate, _Fields, _Fields]:
    """Give the recall, the fields of `Accuracy` that are about it, and its intervals by class and by size."""
    overall = tally.recall(confidence).estimate
    by_class = {
        name: tally.recall(confidence, tally.labels == label)
        for label, name in enumerate(truth.names)
        if truth.counts[name]
    }
    by_size = {name: tally.recall(confidence, tally.sizes == size) for size, name in enumerate(OBJECT_SIZES)}
    figures = {
        "recall": overall.value,
        "recall_by_class": _values(by_class),
        "found_by_class": {name: recall.found for name, recall in by_class.items()},
        "objects": {name: by_class[name].objects if name in by_class else 0 for name in truth.names},
        "recall_by_size": _values(by_size),
        "found_by_size": {name: recall.found for name, recall in by_size.items()},
        "objects_by_size": {name: recall.objects for name, recall in by_size.items()},
    }
    details = {"recall_by_class_interval": _intervals(by_class), "recall_by_size_interval": _intervals(by_size)}
    return overall, figures, details


def _values(recalls: dict[str, Recall]) -> dict[str, float | None]:
    return {name: recall.estimate.value for name, recall in recalls.items()}


def _intervals(recalls: dict[str, Recall]) -> dict[str, list[float] | None]:
    return {name: recall.estimate.interval(0) for name, recall in recalls.items()}


def _false_alarms(tally: Tally, truth: Dataset, confidence: float) -> tuple[Estimate, _Fields, _Fields]:
    """Give the false alarms for an image, the fields of `Accuracy` about them, and the other fields of a record.

    An image is one of the user's, so a tile counts as its share of a scene.
    """
    shares = np.array([share_of_image(sample) for sample in truth.samples])
    areas = _ground_areas(truth)
    per_image = tally.false_alarms(confidence, shares)
    per_km2 = None if areas is None else tally.false_alarms(confidence, areas)
    figures = {
        "false_alarms": per_image.total,
        "false_alarms_per_image": per_image.rate.point,
        "false_alarms_per_km2": per_km2.rate.point if per_km2 else None,
    }
    details = {
        "false_alarms_per_image_interval": per_image.interval,
        "false_alarms_per_km2_interval": per_km2.interval if per_km2 else None,
        "by_confidence": _by_confidence(tally.without_resamples(), shares, confidence),
    }
    return per_image.rate, figures, details


def _by_confidence(tally: Tally, shares: Array, operating_confidence: float) -> list[ConfidenceRow]:
    """Give the recall and the false alarms for an image at a range of confidences, the operating one among them."""
    rows = []
    for confidence in sorted({*_CONFIDENCES, operating_confidence}):
        recall = tally.recall(confidence).estimate.value
        false_alarms = tally.false_alarms(confidence, shares).rate.point
        rows.append(ConfidenceRow(confidence=confidence, recall=recall, false_alarms_per_image=false_alarms))
    return rows


def _ground_areas(dataset: Dataset) -> Array | None:
    """Give each image's ground in km², or None unless it is known for all."""
    areas = []
    for sample in dataset.samples:
        area = square_kilometres(sample.image, sample.image.stamp)
        if area is None:
            return None
        areas.append(area)
    return np.array(areas) if any(areas) else None
