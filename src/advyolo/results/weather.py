"""What an audit records of weather and sensors."""

from collections.abc import Mapping

from advyolo.results.measures import Interval, ScoreRecord
from advyolo.results.record import Record


class ConditionRecord(Record):
    """One condition at one level, on each target that was scored under it.

    `value` is the level in physical terms, `at_zero` is the value of level 0, and `unit` is a template for either.
    A condition without a scale, such as a user's own, has no value and an empty unit.
    """

    id: str
    name: str
    level: float
    value: float | None
    at_zero: float | None
    unit: str
    asr: dict[str, float | None]
    asr_interval: dict[str, Interval]
    scores: dict[str, ScoreRecord]
    ids: Mapping[str, str] = {}  # its id for each target, which differs where their input sizes do

    def words(self, value: float | None = None) -> str:
        """Put its value, or another, in its unit, as in "σ = 2 px"."""
        value = self.value if value is None else value
        if value is None:
            return self.unit or "as given"
        return self.unit.format(f"{value:.3g}")


class Tolerance(Record):
    """One target's accuracy over all the conditions.

    `rpc` is DOTA-C's relative performance under corruption: the mean mAP50 under the conditions, over the clean one.
    `tenth_at` has the conditions, worst first, each with the value at which a tenth of the mAP is gone.
    """

    rpc: float | None
    mean_map: float
    tenth_at: dict[str, float | None]


class LevelResult(Record):
    """What one measured level of a condition does to one target.

    `loss` is the share of the mAP or of the found objects that it takes, whichever is more. `found`, `found_clean`
    and `objects` are counts on the same `images`.
    """

    id: str
    level: float
    value: float | None
    words: str
    images: int
    loss: float | None
    loss_interval: Interval
    found: int
    found_clean: int
    objects: int


class ClassLoss(Record):
    """How many of one class's objects are found under a change, and on the same images without it."""

    name: str
    found: int
    found_clean: int
    objects: int


class Limit(Record):
    """How much of one condition a target stands: it loses at most a tenth at `holds`, and more at `fails`.

    `holds` is None if it failed at the mildest level that was tried, and `fails` is None if it never failed.
    `first_class` is the class that has lost most at `fails`. `worst` is the level that takes most.
    """

    condition: str
    holds: LevelResult | None
    fails: LevelResult | None
    worst: LevelResult
    first_class: ClassLoss | None
    sentence: str


class WeatherVerdict(Record):
    """One target's verdict on weather and sensors. `limits` has the condition that hurts most first.

    `next` is a command, and `why` says what it is for.
    """

    fate: str
    headline: str
    details: list[str]
    limits: list[Limit]
    next: str
    why: str
