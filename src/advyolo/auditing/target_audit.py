"""One target's part of an audit: its attackers, and all that has been measured on it so far.

Each target is measured apart, so that its figures never depend on which others are audited with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from advyolo.auditing.attackers.base import Attacker, AttackRun, Untested
from advyolo.auditing.plan import Plan
from advyolo.auditing.stopping import Goal
from advyolo.detectors.handles import Model
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.judge.evidence import Baselines, Evidence
from advyolo.results.audit_result import Combination
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import ScoreRecord
from advyolo.results.weather import ConditionRecord


@dataclass(frozen=True)
class ConditionRun:
    """One level of a condition that was run on the target: its images, and the record of its effect."""

    variant: ImageVariant
    record: ConditionRecord


@dataclass(eq=False)
class TargetAudit:
    """The state of one target's audit. A measurement that grows replaces its earlier record here.

    `experiment` is framed for the `target`, and `undefended` is the target without its defence.
    """

    plan: Plan
    experiment: Experiment
    target: Model
    undefended: Model
    attackers: Sequence[Attacker]
    untested: dict[Knowledge, Untested]
    waiting: list[Attacker]  # the attackers whose stage is still to come
    # The clean scores of the target with and without its defence, by the number of images.
    clean_on: dict[str, ScoreRecord] = field(default_factory=dict)
    undefended_on: dict[str, ScoreRecord] = field(default_factory=dict)
    # These are by their ids.
    attacks: dict[str, AttackRun] = field(default_factory=dict)
    combinations: dict[str, Combination] = field(default_factory=dict)
    conditions: dict[str, ConditionRun] = field(default_factory=dict)
    limit_searches: dict[str, ConditionRun] = field(default_factory=dict)
    # What the checks need: each source's clean mAP50, and what the tests of the attack found.
    source_map50: dict[Model, float] = field(default_factory=dict)
    attack_tests: dict[str, list[str]] = field(default_factory=dict)

    def on(self, images: int) -> Experiment:
        """Return the experiment on its first so many images, once the clean scores on those are recorded."""
        sample = self.experiment.on(images)
        if str(images) not in self.clean_on:
            scores = sample.clean(list(dict.fromkeys([self.target, self.undefended])))
            self.clean_on[str(images)] = scores[self.target.name].record()
            self.undefended_on[str(images)] = scores[self.undefended.name].record()
        return sample

    def steps(self, goal: Goal) -> list[int]:
        """List the sample sizes through which a measurement with this goal grows."""
        sizes = self.experiment.sizes
        return goal.steps(sizes) if self.plan.samples else [sizes[-1]]

    def record_attacks(self, runs: Sequence[AttackRun]) -> None:
        """Record attacks, unless one already has a record on more images."""
        for run in runs:
            earlier = self.attacks.get(run.cell.id)
            if earlier is None or self.images_of(run) >= self.images_of(earlier):
                self.attacks[run.cell.id] = run

    def images_of(self, run: AttackRun) -> int:
        """Return how many images an attack's record rests on."""
        return run.cell.scores[self.target.name].images

    @property
    def clean(self) -> ScoreRecord:
        """The clean score on the most images."""
        return max(self.clean_on.values(), key=lambda score: score.images)

    @property
    def baselines(self) -> Baselines:
        """The clean scores, which turn a record into a measurement."""
        return Baselines(self.target.name, self.clean_on, self.undefended_on)

    def evidence(self) -> Evidence:
        """Gather the measurements so far for the judge, without the checks."""
        baselines = self.baselines
        attacks = [baselines.of_cell(run.cell) for run in self.attacks.values()]
        attacks += [baselines.of_combination(each) for each in self.combinations.values()]
        return Evidence(
            target=self.target.name,
            clean=baselines.of_clean(self.clean),
            attacks=attacks,
            conditions=[baselines.of_condition(run.record) for run in self.conditions.values()],
            limit_searches=[baselines.of_condition(run.record) for run in self.limit_searches.values()],
            knows=self.plan.knows,
            budgets=self.plan.budgets,
            headline_eps=self.plan.headline_eps,
            conditions_asked=len(self.plan.conditions),
        )
