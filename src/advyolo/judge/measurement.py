"""A measurement: one target under one change of the images, beside its clean score on the same images."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from advyolo.judge.figure import Figure
from advyolo.metrics.rates import Difference
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import ScoreRecord
from advyolo.results.weather import ConditionRecord


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A target's `score` on changed images, and its `clean` score on the same images.

    `undefended` is the clean score without the target's defence, so that objects which a defence itself loses count
    as lost. For a target without a defence it is `clean`.
    """

    id: str
    score: ScoreRecord
    clean: ScoreRecord
    undefended: ScoreRecord

    @property
    def label(self) -> str:
        """The change, in words that can follow "under"."""
        return "no change"

    @property
    def images(self) -> int:
        """How many images it rests on. They are the first of the audit's fixed order."""
        return self.score.images

    @property
    def found(self) -> int:
        """How many objects the target finds at the operating confidence."""
        return self.score.outcomes["found"]

    @property
    def objects(self) -> int:
        """How many objects there are to find."""
        return sum(self.score.outcomes[outcome] for outcome in ("found", "mislabelled", "displaced", "missed"))

    @property
    def map(self) -> Figure:
        """The mAP on the changed images."""
        return Figure(self.score.map, self.score.map_interval, self.score.sampled)

    @cached_property
    def asr(self) -> Figure:
        """The share of the clean mAP that is lost."""
        return Figure.of(self.score.estimate.lost_from(self.clean.estimate), self.score.sampled)

    @cached_property
    def hidden(self) -> Figure:
        """The share of the objects found on the clean images that is lost."""
        lost = self.score.recall_estimate.lost_from(self.undefended.recall_estimate)
        return Figure.of(lost, self.score.sampled)

    @property
    def invented(self) -> float:
        """How many more objects are invented than on the clean images, as a share of those found there."""
        more = self.score.outcomes["invented"] - self.undefended.outcomes["invented"]
        return more / max(self.undefended.outcomes["found"], 1)

    @cached_property
    def loss(self) -> Figure:
        """The share of the mAP or of the found objects that is lost, whichever is more.

        Both count, since a change may sink every score under the operating confidence and yet leave their order.
        """
        return Figure.larger(self.asr, self.hidden)


class Origin(Enum):
    """Who made an attack's images."""

    NOISE = auto()
    GRADIENTS = auto()  # an attack that this audit ran
    ANOTHER_TOOL = auto()
    COMBINED = auto()  # for each image, the worst of the others


@dataclass(frozen=True, kw_only=True)
class AttackMeasurement(Measurement):
    """A measurement under an attack within `eps`, by an attacker who `knows` that much.

    With `full_effort`, it is that attacker's own attack, given at least the work of a quick audit.
    """

    name: str
    eps: int
    knows: Knowledge
    origin: Origin
    full_effort: bool = False
    white_box: bool = False
    largest_change: int | None = None

    @property
    def label(self) -> str:
        """The attack and its budget, as in "auto at ε = 4"."""
        return f"{self.name} at ε = {self.eps}"


@dataclass(frozen=True, kw_only=True)
class ConditionMeasurement(Measurement):
    """A measurement under one level of a condition."""

    condition: ConditionRecord

    @property
    def label(self) -> str:
        """The condition and its level, as in "blur (σ = 2 px)"."""
        return f"{self.condition.name} ({self.condition.words()})"


def map_difference(first: ScoreRecord, second: ScoreRecord) -> Difference:
    """Return the first mAP minus the second, paired on the images that both scores share."""
    shared = min(first.images, second.images)
    return first.estimate_on(shared).minus(second.estimate_on(shared))
