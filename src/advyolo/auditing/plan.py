"""What an audit is to do: its attacks and budgets, and who attacks with which sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from advyolo.attacks.auto import AUTO, QUICK_STEPS, WHITE_BOX
from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import CONTROLS, PAPER, preset
from advyolo.auditing.supplied import ExternalImages
from advyolo.conditions.condition import Condition
from advyolo.core.errors import require, unknown
from advyolo.detectors.handles import Model, stored_or_fetched
from advyolo.engine.cells import Cell
from advyolo.engine.setup import Setup
from advyolo.networks import checkpoints, published
from advyolo.results.audit_result import RUNGS
from advyolo.training.job import Training
from advyolo.training.sources import attacker_source

_QUICK_BUDGETS = (2, 4)
_FULL_BUDGETS = (1, 2, 4, 8, 20)
_HEADLINE_EPS = 4


@dataclass(frozen=True)
class Plan:
    """`hardened` gives the training that an attacker who knows of hardening would put a source through, if it can."""

    attacks: tuple[Attack, ...]
    controls: tuple[Attack, ...]
    white_box: Attack | None
    budgets: tuple[int, ...]
    knows: str = RUNGS[-1]
    seed: int = 0
    full: bool = False
    named: bool = False  # the user chose the attacks
    max_asr: float | None = None
    min_map: float | None = None
    conditions: tuple[Condition, ...] = ()
    max_condition_asr: float | None = None
    region: str | None = None
    elsewhere: tuple[ExternalImages, ...] = ()
    detections: Path | None = None
    hardened: Callable[[Model], Training | None] | None = None

    @classmethod
    def of(
        cls, attacks: Sequence[str | Attack], budgets: Sequence[float], steps: int | None, white_box: bool, full: bool
    ) -> "Plan":
        """An attack that is named has its own step count; those that are not have fewer, unless the audit is `full`."""
        usual, own = (each if full else preset(each, steps=QUICK_STEPS[each.name]) for each in (AUTO, WHITE_BOX))
        named = bool(attacks)
        attacks = attacks or [usual, preset(PAPER)][: 1 + full]
        given = [preset(attack, steps=steps) for attack in dict.fromkeys(attacks)]
        require(len({attack.name for attack in given}) == len(given), "two attacks have the same name")
        controls = {attack.name: attack for attack in (*given, *map(preset, CONTROLS)) if attack.is_control}
        whole = {int(preset(AUTO, eps).eps) for eps in budgets or (_FULL_BUDGETS if full else _QUICK_BUDGETS)}
        real = tuple(attack for attack in given if not attack.is_control)
        return cls(
            real, tuple(controls.values()), own if white_box else None, tuple(sorted(whole)), full=full, named=named
        )

    def __post_init__(self) -> None:
        if self.knows not in RUNGS:
            raise unknown("--knows", self.knows, RUNGS)
        limits = self.max_asr, self.min_map, self.max_condition_asr
        require(all(0 <= (limit or 0) <= 1 for limit in limits), "thresholds are fractions, 0 to 1")
        require(not (self.region and self.elsewhere), "--images-from cannot be held to a --region")
        require(self.conditions or self.max_condition_asr is None, "--max-condition-asr needs conditions")
        self.cell(AUTO, 0)  # refuses a bad seed or region before any work

    def cell(self, attack: Attack, eps: int, *sources: Model) -> Cell:
        return Cell(preset(attack, eps), sources, self.seed, self.region)

    def cell_on(self, target: Model, eps: int) -> Cell:
        """The white-box attack."""
        assert self.white_box is not None
        return self.cell(self.white_box, eps, target)

    @property
    def headline(self) -> int:
        """The budget of the verdict, the breakdowns and the gallery: the first from 4 on, or else the largest."""
        return next((eps for eps in self.budgets if eps >= _HEADLINE_EPS), self.budgets[-1])


@dataclass(frozen=True)
class SourceGroup:
    """Sources that attack together: given ones, or one that is still to be trained. Teams attack apart."""

    name: str
    rung: str
    models: tuple[Model, ...] = ()
    training: Training | None = None


def base_of(given: object) -> checkpoints.Stored:
    """A file, a backbone's folder, a loaded model, or the name of published weights, which asks for their download."""
    wanted = isinstance(given, str) and not Path(given).exists() and published.is_published(given)
    return published.fetch(str(given)) if wanted else stored_or_fetched(given)  # type: ignore[arg-type]


def teams(setup: Setup, plan: Plan, bases: Sequence[checkpoints.Stored], minutes: float | None) -> list[SourceGroup]:
    """The quickest first. With nothing to train a source on, the targets attack one another."""
    require(not bases or plan.attacks, "--base needs an attack other than noise")
    require(
        not bases or setup.train_set,
        "--base needs labelled images to fine-tune on; without them, give it as a --source",
    )
    given = tuple(setup.sources)
    found = []
    if plan.attacks and not given and not setup.train_set:
        given = tuple(model for model in setup.targets if not model.defence and setup.has_gradients(model))
        require(given, f"{setup.dataset.path}: has nothing to train on, and no target has gradients; give --source")
        if len(given) == len(setup.targets) == 1 and plan.white_box and not plan.named:
            return []  # which the white-box attack does better
    for attack in plan.attacks:
        setup.check(plan.cell(attack, plan.headline, *given))
    if plan.attacks and given:
        from_base = any(model.load(setup.workers.device).base for model in given)
        found.append(SourceGroup(", ".join(model.name for model in given), RUNGS[from_base], given))
    taken = {model.name for model in (*setup.targets, *given)}
    for base in [*dict.fromkeys(bases), *[None] * (not given)] if plan.attacks and setup.train_set else ():
        assert setup.train_set is not None
        how = {"tile": setup.options.get("tile"), "class_map": setup.origin.class_map, "minutes": minutes}
        training = attacker_source(setup.train_set, setup.framing.imgsz, base=base, full=plan.full, **how)  # type: ignore[arg-type]
        if not training.cached_path.exists():
            training.dataset.verify()
        name = f"attacker-{training.cached_path.stem}"
        taken.add(name := name + f"-{training.key[:6]}" * (name in taken))
        found.append(SourceGroup(name, RUNGS[base is not None], training=training))
    return found
