"""Whether another operating confidence would win back the objects that a change of the images takes."""

from dataclasses import dataclass
from enum import StrEnum

from advyolo.judge.limits import HOLDS_UP_TO
from advyolo.judge.measurement import Measurement
from advyolo.results.measures import ConfidenceRow, ScoreRecord

_FREE_GROWTH = 1.25  # of the false alarms


class Answer(StrEnum):
    """Whether another confidence wins the loss back."""

    YES = "yes"
    AT_A_PRICE = "with more false alarms"
    NO = "no"


@dataclass(frozen=True)
class OtherConfidence:
    """The highest `confidence` that wins a loss back, or if there is none, the one that comes nearest.

    A detector has one confidence for all its images, so the false alarms on the clean ones are part of the price.
    """

    answer: Answer
    confidence: float
    recall: float
    false_alarms_per_image: float
    clean_false_alarms_per_image: float


def other_confidence(measurement: Measurement) -> OtherConfidence | None:
    """Seek a confidence at which the recall is within a tenth of the clean one again.

    That counts as free if the false alarms grow by at most a quarter, on the changed or the clean images, whichever
    have more. There is nothing to say if the recall is already that high, or if an earlier release recorded no other
    confidences.
    """
    score = measurement.score
    clean = measurement.undefended
    if not (score.by_confidence and clean.recall):
        return None
    wanted = (1 - HOLDS_UP_TO) * clean.recall
    if (score.recall or 0) >= wanted:
        return None
    enough = [row for row in score.by_confidence if (row.recall or 0) >= wanted]
    if enough:
        row = max(enough, key=lambda row: row.confidence)
    else:
        row = max(score.by_confidence, key=lambda row: (row.recall or 0, row.confidence))
    clean_row = _row_at(measurement.clean, row.confidence)
    alarms_now = max(score.false_alarms_per_image or 0, measurement.clean.false_alarms_per_image or 0)
    alarms_then = max(row.false_alarms_per_image, clean_row.false_alarms_per_image)
    if not enough:
        answer = Answer.NO
    elif alarms_then <= _FREE_GROWTH * alarms_now:
        answer = Answer.YES
    else:
        answer = Answer.AT_A_PRICE
    return OtherConfidence(
        answer=answer,
        confidence=row.confidence,
        recall=row.recall or 0,
        false_alarms_per_image=row.false_alarms_per_image,
        clean_false_alarms_per_image=clean_row.false_alarms_per_image,
    )


def _row_at(score: ScoreRecord, confidence: float) -> ConfidenceRow:
    """Give a score's figures at one confidence. All scores of an audit are judged at the same confidences."""
    return next(row for row in score.by_confidence if row.confidence == confidence)
