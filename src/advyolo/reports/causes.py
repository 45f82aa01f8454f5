"""Conditions and attackers in one shape, so that a page treats both alike: causes, with steps of growing strength."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from advyolo.judge.evidence import Evidence
from advyolo.judge.figure import Figure
from advyolo.judge.limits import HOLDS_UP_TO, by_condition, first_class
from advyolo.judge.measurement import AttackMeasurement, ConditionMeasurement, Measurement, Origin
from advyolo.judge.worst_case import budgets_tried, worst_case
from advyolo.results.knowledge import Knowledge
from advyolo.results.weather import ClassLoss, Limit

CONDITION = "condition"
ATTACKER = "attacker"
ATTACKER_TITLES = {
    "data": "attacker with similar images",
    "base": "attacker with public weights",
    "weights": "attacker with its weights",
    "noise": "mere noise",
}
_EPS_AXIS = "ε, the largest change of a pixel, in grey levels of 255"


@dataclass(frozen=True)
class Step:
    """One level of a condition, or one budget of an attacker.

    An attacker may lower the mAP most by one attack and hide most objects by another, so there are two measurements.
    `position` and `tick` are its place and its label on a chart's axis.
    """

    words: str
    position: float
    tick: str
    by_map: Measurement
    by_objects: Measurement

    @cached_property
    def asr(self) -> Figure:
        """The share of the clean mAP that is lost."""
        return self.by_map.asr

    @cached_property
    def hidden(self) -> Figure:
        """The share of the found objects that is lost."""
        return self.by_objects.hidden

    @property
    def loss(self) -> float:
        """The share of the mAP or of the found objects that is lost, whichever is more."""
        return Figure.larger(self.asr, self.hidden).value or 0

    @property
    def loss_in_words(self) -> str:
        """The larger loss and what it is of, such as `mAP −17%`."""
        measure = "found" if self.loss == self.hidden.value else "mAP"
        return f"{measure} −{self.loss:.0%}"

    @property
    def missed(self) -> int:
        """How many objects are not found."""
        return self.by_objects.objects - self.by_objects.found

    @property
    def missed_clean(self) -> int:
        """How many objects are not found on the same images when they are clean."""
        return self.by_objects.objects - self.by_objects.clean.outcomes["found"]

    @property
    def first_class(self) -> ClassLoss | None:
        """The class that has lost most. Where nothing at all is found, none is ahead of the others."""
        return first_class(self.by_objects) if self.by_objects.found else None


@dataclass(frozen=True)
class Cause:
    """A condition or an attacker, with its steps from the mildest up.

    `kind` and `name` are those under which the gallery has its pictures. `axis` says what the steps' ticks measure,
    and `clean_tick` is the tick of the clean images; a cause without a scale has neither. `doubt` is set if its
    figures may be too kind.
    """

    kind: str
    name: str
    title: str
    heading: str
    steps: Sequence[Step]
    axis: str = ""
    clean_tick: str = ""
    doubt: str = ""

    @property
    def key(self) -> str:
        """Its name among all of one target's causes."""
        return f"{self.kind}:{self.name}"

    @cached_property
    def fails(self) -> Step | None:
        """The first step that takes more than a tenth."""
        return next((step for step in self.steps if step.loss > HOLDS_UP_TO), None)

    @cached_property
    def holds(self) -> Step | None:
        """The last step before it fails. A target that has nothing to lose does not hold."""
        holds = None
        for step in self.steps:
            if step is self.fails or step.hidden.value is None:
                break
            holds = step
        return holds

    @cached_property
    def worst(self) -> Step:
        """The step that takes most."""
        return max(self.steps, key=lambda step: step.loss)


def condition_causes(evidence: Evidence, limits: Sequence[Limit]) -> list[Cause]:
    """Give a cause for each condition, in the order of its `limits`, with every level that was measured."""
    levels = by_condition([*evidence.conditions, *evidence.limit_searches])
    return [_condition(levels[limit.condition]) for limit in limits]


def _condition(levels: Sequence[ConditionMeasurement]) -> Cause:
    """Make the cause of one condition's levels."""
    steps = []
    for level in levels:
        record = level.condition
        tick = "as given" if record.value is None else f"{record.value:.3g}"
        steps.append(Step(record.words(), record.level, tick, level, level))
    record = levels[0].condition
    if record.at_zero is None:
        return Cause(CONDITION, record.name, record.name, record.name, steps)
    return Cause(CONDITION, record.name, record.name, record.name, steps, _axis(record.unit), f"{record.at_zero:g}")


def _axis(unit: str) -> str:
    """Turn a unit's template into the name of an axis: `σ = {} px` into `σ in px`. Mixed conditions have levels."""
    if "{}" not in unit:
        return "level"
    return unit.replace("= {}", "in").replace("{}×", "times").replace("{}", "").strip()


def attacker_causes(evidence: Evidence) -> Iterator[Cause]:
    """Yield a cause for each attacker that was tried, the strongest first, then for other tools' images and noise."""
    for knows in reversed(Knowledge):
        budgets = budgets_tried(evidence.attacks, knows)
        if budgets:
            steps = _budget_steps(evidence.attacks, knows, budgets)
            full_effort = any(attack.full_effort for attack in evidence.attacks if attack.knows is knows)
            doubt = "" if full_effort else "not its full attack, so it may do more"
            heading = knows.attacker.capitalize()
            yield Cause(ATTACKER, knows.value, ATTACKER_TITLES[knows], heading, steps, _EPS_AXIS, "0", doubt)
    for attack in evidence.attacks:
        if attack.origin is Origin.ANOTHER_TOOL:
            steps = _budget_steps([attack], attack.knows, [attack.eps])
            yield Cause(ATTACKER, attack.name, attack.name, f"Images from another tool: {attack.name}", steps)
    noises = [attack for attack in evidence.attacks if attack.origin is Origin.NOISE]
    if noises:
        steps = _budget_steps(noises, Knowledge.WEIGHTS, sorted({noise.eps for noise in noises}))
        yield Cause(ATTACKER, "noise", ATTACKER_TITLES["noise"], "Mere noise, for comparison", steps, _EPS_AXIS, "0")


def _budget_steps(attacks: Sequence[AttackMeasurement], knows: Knowledge, budgets: Sequence[int]) -> list[Step]:
    """Make a step of the worst case within each budget. Budgets usually double, so the axis has their roots."""
    steps = []
    for eps in budgets:
        worst = worst_case(attacks, knows, eps)
        if worst:
            steps.append(Step(f"ε = {eps}", math.sqrt(eps), str(eps), worst.by_map, worst.by_objects))
    return steps
