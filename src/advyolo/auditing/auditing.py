"""The audit's protocol: a ladder of attackers, in stages that each leave a whole result."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from advyolo.attacks.auto import AUTO
from advyolo.attacks.presets import preset
from advyolo.auditing import costs
from advyolo.auditing.checks import Evidence, run_checks
from advyolo.auditing.differences import against_supplied, comparisons
from advyolo.auditing.plan import Plan, SourceGroup
from advyolo.auditing.weather import under_conditions
from advyolo.auditing.white_box import Climb
from advyolo.core.keys import describe
from advyolo.detectors.handles import Model
from advyolo.engine import gallery
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult
from advyolo.engine.setup import header
from advyolo.engine.trained_models import BackgroundTrainer, kept_model
from advyolo.engine.variants import CLEAN, Conditioned
from advyolo.metrics.rates import Estimate
from advyolo.results import ladder
from advyolo.results.advice import ANY_BASE
from advyolo.results.audit_result import RUNGS, AuditResult, Invocation
from advyolo.results.measures import CellRecord
from advyolo.results.tolerance import ConditionRecord
from advyolo.results.verdict import assess

_MOST_EPS = 32  # that the search for the halving ε tries


class Stage(NamedTuple):
    title: str
    seconds: float
    run: Callable[[], "Auditor"]


class Auditor:
    def __init__(
        self, experiment: Experiment, plan: Plan, teams: Sequence[SourceGroup], ahead: BackgroundTrainer
    ) -> None:
        self.experiment = experiment
        self._plan = plan
        self._teams = teams
        self._ahead = ahead
        self._setup = experiment.setup
        self._targets = experiment.setup.targets
        self._climbs = {
            target.name: Climb(experiment, partial(plan.cell_on, target), target)
            for target in self._targets
            if plan.white_box and self._setup.has_gradients(target)
        }
        self._results: dict[str, list[CellResult]] = {"attacks": [], "white_box": [], "adaptive": [], "searches": []}
        self._conditions: list[ConditionRecord] = []
        self._supplied: list[tuple[CellRecord, dict[str, Estimate]]] = []
        self._rungs: dict[Model, str] = {}  # of each source that has attacked

    def stages(self) -> Iterator[Stage]:
        plan = self._plan
        experiment = self.experiment
        knowing = [target for target in self._targets if target.name in self._climbs]
        if count := costs.first_images(experiment, knowing):
            first = replace(plan, budgets=tuple(eps for eps in plan.budgets if eps <= plan.headline))
            preview = Auditor(experiment.on(count), first, self._teams, self._ahead)
            seconds = costs.white_box(preview.experiment, first, knowing)
            yield Stage(f"clean mAP and white-box attacks on {count} images", seconds, preview._own)
        title = f"clean mAP, noise{' and white-box attacks' * bool(knowing)} on every image ({len(experiment.dataset)})"
        yield Stage(title, costs.white_box(experiment, plan, knowing), self._own)
        if plan.conditions:
            yield Stage("weather and sensors", costs.scoring(experiment, len(plan.conditions)), self._natural)
        for team in self._teams:
            title = f"{f'training {team.name}, and ' * bool(team.training)}transfer attacks from {team.name}"
            yield Stage(title, costs.transfer(experiment, plan, team), partial(self._transfer, team))
        if self._teams and (plan.knows != RUNGS[-1] or len(knowing) < len(self._targets)):
            seconds = costs.transfer(
                experiment, replace(plan, budgets=(1, 2, 3)), replace(self._teams[0], training=None)
            )
            yield Stage("the search for the ε that halves the mAP", seconds, self._search)

    def _own(self) -> "Auditor":
        plan = self._plan
        experiment = self.experiment
        if experiment.is_whole:  # the first verdict has every core
            self._ahead.start({team.name: team.training for team in self._teams if team.training})
        controls = [plan.cell(control, eps) for eps in plan.budgets for control in plan.controls]
        self._results["attacks"] += experiment.run(controls, self._targets)
        for target in (target for target in self._targets if target.name in self._climbs):
            for eps in plan.budgets:
                tried = [self._climbs[target.name].to(eps)]
                if target.defence:  # a filter may strip the fine detail that the white-box attack relies on
                    tried += experiment.run([plan.cell(AUTO, eps, target)], [target])
                self._results["white_box"].append(min(tried, key=lambda r: r.scores[target.name].map.point))
        if not experiment.is_whole:
            return self
        self._supplied = [images.record(experiment, self._targets) for images in plan.elsewhere]
        for climb, images in product(self._climbs.values(), plan.elsewhere):
            climb.to(images.eps)
        return self._search()

    def _natural(self) -> "Auditor":
        self._conditions = under_conditions(self.experiment, self._plan.conditions, self._plan.seed)
        return self

    def _transfer(self, team: SourceGroup) -> "Auditor":
        plan = self._plan
        experiment = self.experiment
        sources = team.models
        if team.training:
            self._ahead.finish(team.name, team.training)
            sources = (self._setup.model(kept_model(experiment.root, team.training), team.name),)
        self._rungs |= dict.fromkeys(sources, team.rung)
        cells = [plan.cell(attack, eps, *sources) for eps in plan.budgets for attack in plan.attacks]
        self._results["attacks"] += experiment.run(cells, self._targets)
        theirs = {images.eps for images in plan.elsewhere} - set(plan.budgets)  # so that ours can be paired with those
        cells = [plan.cell(attack, eps, *sources) for eps in sorted(theirs) for attack in plan.attacks]
        self._results["searches"] += experiment.run(cells, self._targets) if cells else []
        for target in self._targets:
            # Without its own gradients, a defence is attacked through the sources, or it would look too good.
            if target.defence and (target.name not in self._climbs or plan.knows != RUNGS[-1]):
                through = tuple(source.defended(target.defence) for source in sources)
                cells = [plan.cell(AUTO, eps, *through) for eps in plan.budgets]
                self._results["adaptive"] += experiment.run(cells, [target])
        if team is self._teams[0] and plan.hardened and (training := plan.hardened(sources[0])):
            self._transfer(SourceGroup(f"{sources[0].name}-hardened", team.rung, training=training))
        return self

    def _search(self) -> "Auditor":
        """Bracket each target's halving ε between whole numbers, against the strongest attacker that it faces."""
        for target in self._targets:
            while True:
                cells = [cell for cells in self._records().values() for cell in cells]
                found = ladder.threats(cells, target.name)
                rung = ladder.strongest(found, self._plan.knows)
                kept, fallen = ladder.halving_bracket(found, rung)
                if not (kept or fallen) or not (eps := _next_probe(kept, fallen)):
                    break
                if rung == RUNGS[-1] and target.name in self._climbs:
                    self._climbs[target.name].to(eps)
                    continue
                tried = [r for r in (*self._results["attacks"], *self._results["adaptive"]) if target.name in r.scores]
                alike = [r for r in tried if r.cell.sources and self._knows(r)[target.name] == rung]
                best = min(alike, key=lambda result: result.scores[target.name].map.point)
                cell = replace(best.cell, attack=preset(best.cell.attack, eps))
                self._results["searches"] += self.experiment.run(
                    [cell], [t for t in self._targets if t.name in best.asr]
                )
        return self

    def _knows(self, result: CellResult) -> dict[str, str]:
        rungs = {rung for model, rung in self._rungs.items() if model.digest in [s.digest for s in result.cell.sources]}
        shared = max(rungs, key=RUNGS.index, default=RUNGS[0])
        return {name: RUNGS[-1] if name in result.white_box else shared for name in result.scores}

    def _groups(self) -> dict[str, list[CellResult]]:
        climbed = [result for climb in self._climbs.values() for result in climb.results.values()]
        searches = [result for result in climbed if not any(result is listed for listed in self._results["white_box"])]
        attacks = sorted(self._results["attacks"], key=lambda r: (r.cell.attack.eps, r.cell.attack.is_control))
        return self._results | {"attacks": attacks, "searches": self._results["searches"] + searches}

    def _every(self) -> list[CellResult]:
        return [result for group in self._groups().values() for result in group]

    def _records(self) -> dict[str, Any]:
        records = {
            kind: [result.record(self._knows(result)) for result in group] for kind, group in self._groups().items()
        }
        return records | {"attacks": records["attacks"] + [record for record, _ in self._supplied]}

    def scored(self) -> list[tuple[ImageVariant, Sequence[Model]]]:
        """Each version of the images so far, with the targets that saw it."""
        conditions = self._plan.conditions if self._conditions else ()
        on_all: list[ImageVariant] = [CLEAN, *(Conditioned(condition, self._plan.seed) for condition in conditions)]
        on_all += [each.images for each in self._plan.elsewhere if self._supplied]
        attacked = [(r.cell, [target for target in self._targets if target.name in r.scores]) for r in self._every()]
        return [*((version, self._targets) for version in on_all), *attacked]

    def result(self, said: Invocation, pending: list[str]) -> AuditResult:
        plan = self._plan
        experiment = self.experiment
        setup = self._setup
        groups = self._groups()
        stated = {
            name: getattr(plan, name)
            for name in ("knows", "seed", "full", "max_asr", "min_map", "max_condition_asr", "region")
        }
        settings = {
            "command": "audit",
            "attacks": describe(plan.attacks),
            "eps": list(plan.budgets),
            "white_box": plan.white_box is not None,
            "confidence": experiment.confidence,
            "class_map": [list(pair) for pair in setup.origin.class_map.pairs],
            "framing": asdict(setup.framing),
        }
        return assess(
            AuditResult(
                **header("audit", experiment.workers),
                settings=settings | stated,
                dataset=setup.dataset_record(experiment.dataset),
                models=setup.model_records([*self._rungs, *self._targets]),
                sources=[source.name for source in self._rungs],
                headline_eps=plan.headline,
                clean={name: score.record() for name, score in experiment.clean(self._targets).items()},
                **self._records(),
                comparisons=comparisons(groups["attacks"]) + against_supplied(self._supplied, self._every()),
                conditions=self._conditions,
                checks=run_checks(Evidence(experiment, list(self._rungs), groups["attacks"], groups["white_box"])),
                pending=pending,
                invocation=said,
                untested={target.name: self._untested(target, pending) for target in self._targets},
            )
        )

    def _untested(self, target: Model, pending: list[str]) -> dict[str, str]:
        """Why a rung was not measured."""
        lacking = f"it has no gradients: {target.load(self.experiment.workers.device).no_gradients}"
        reasons = {
            "data": "every source began from other weights, or is this detector"
            if self._teams
            else "only noise was run",
            "weights": lacking if self._plan.white_box else "--no-white-box was given",
        }
        base = shlex.quote(target.load(self.experiment.workers.device).base or ANY_BASE)
        reasons["base"] = f"add --base {base}" + ", from which this detector began" * (base != ANY_BASE)
        if not self.experiment.dataset.labelled or len(self.experiment.dataset.every_image) < 2:
            reasons["base"] = "there are no labelled images to fine-tune them on"
        if self._plan.attacks and not (self._setup.sources or self._setup.train_set):
            reasons["data"] = "there are no labelled images to train a source on; give a --source"
        reasons |= {team.rung: "that stage is still to come" for team in self._teams if pending}
        measured = {self._knows(result).get(target.name) for result in self._every() if result.cell.sources}
        return {rung: reasons[rung] for rung in RUNGS if rung not in measured}

    def gallery(self, result: AuditResult) -> dict[str, Any]:
        """Under each target's worst case."""
        versions = {self.experiment.id_of(version): version for version, _ in self.scored()}
        worst = {target: result.worst(target.name) for target in self._targets}
        return gallery.worst_images(self.experiment, {t: (versions[cell.id], cell) for t, cell in worst.items()})


def _next_probe(kept: int, fallen: int | None) -> int | None:
    """The roundest ε between them, so that audits with other budgets try the same ones."""
    if fallen is None:
        return eps if (eps := 1 << kept.bit_length()) <= _MOST_EPS else None
    return max(range(kept + 1, fallen), key=lambda eps: eps & -eps, default=None)
