"""What an audit is to do: its settings, with names resolved to attacks and conditions, and defaults filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType
from typing import Any, get_args

from advyolo.attacks.auto import AUTO, QUICK_STEPS
from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import CONTROLS, PAPER, preset
from advyolo.conditions.condition import Condition
from advyolo.core.errors import require
from advyolo.core.keys import describe
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.judge.gate import Thresholds
from advyolo.networks.checkpoints import Stored
from advyolo.results.knowledge import Knowledge
from advyolo.settings.audit import AuditSettings

_QUICK_BUDGETS = (2, 4)
_FULL_BUDGETS = (1, 2, 4, 8, 20)
_HEADLINE_EPS = 4
_PLAIN_TYPES = {bool, int, float, str, NoneType}


@dataclass(frozen=True)
class Plan:
    """An audit's `settings`, with the attacks that they name, the conditions, and the public weights in `bases`."""

    settings: AuditSettings
    named_attacks: Sequence[str | Attack] = ()
    conditions: Sequence[Condition] = ()
    bases: Sequence[Stored] = ()
    min_recall: Mapping[str, float] = field(default_factory=dict)  # by the dataset's own spelling of each class

    def __post_init__(self) -> None:
        attacks = self._attacks()
        require(len({attack.name for attack in attacks}) == len(attacks), "two attacks have the same name")
        self.cell(AUTO, self.headline_eps)  # refuses a bad budget, seed or region before any work

    @property
    def knows(self) -> Knowledge:
        """What the attacker knows whom the verdict and the thresholds face."""
        return Knowledge(self.settings.knows)

    @cached_property
    def budgets(self) -> list[int]:
        """Each ε to attack within, from the smallest. There are none if attacks are left out."""
        if not self.settings.attacks:
            return []
        default = _FULL_BUDGETS if self.settings.full else _QUICK_BUDGETS
        return sorted({int(preset(AUTO, eps).eps) for eps in self.settings.eps or default})

    @property
    def headline_eps(self) -> int:
        """The budget of the verdict and the gallery: the first from 4 on, or else the largest."""
        large_enough = [eps for eps in self.budgets if eps >= _HEADLINE_EPS]
        return large_enough[0] if large_enough else max(self.budgets, default=0)

    @property
    def transfer_attacks(self) -> list[Attack]:
        """The attacks that are made on sources."""
        if not self.settings.attacks:
            return []
        return [attack for attack in self._attacks() if not attack.is_control]

    @property
    def noises(self) -> list[Attack]:
        """The random changes that every attack is compared with."""
        controls = [attack for attack in [*self._attacks(), *map(preset, CONTROLS)] if attack.is_control]
        return list({attack.name: attack for attack in controls}.values())

    @property
    def samples(self) -> bool:
        """Whether a measurement may rest on only some images. One whose images come in or go out has to take all."""
        settings = self.settings
        return not (settings.every_image or settings.keep_images or settings.detections or settings.images_from)

    @cached_property
    def thresholds(self) -> Thresholds:
        """The thresholds of the gate, which are all None if there is none."""
        return Thresholds.recorded_in(self.recorded_settings())

    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings as the results hold them: every plain one as it is, and the others as resolved here."""
        plain = {
            option.name: getattr(self.settings, option.name)
            for option in self.settings.fields()
            if set(get_args(option.hint) or [option.hint]) <= _PLAIN_TYPES
        }
        return {
            "command": "audit",
            **plain,
            "attacks": describe(self.transfer_attacks),
            "eps": self.budgets,
            "conditions": [condition.label for condition in self.conditions],
            "min_recall": self.min_recall,
        }

    def at_usual_effort(self, attack: Attack) -> Attack:
        """Return one of our own attacks with the steps that this audit gives it: fewer, unless the audit is full."""
        return attack if self.settings.full else preset(attack, steps=QUICK_STEPS[attack.name])

    def cell(self, attack: Attack, eps: int, *sources: Model) -> Cell:
        """Describe one attack within one ε, from these sources, with this audit's seed and region."""
        return Cell(preset(attack, eps), sources, self.settings.seed, self.settings.region)

    def _attacks(self) -> list[Attack]:
        """Return the attacks that were named, or else the default ones, with the steps that were asked for."""
        attacks = self.named_attacks or [self.at_usual_effort(AUTO)]
        if self.settings.full and not self.named_attacks:
            attacks = [*attacks, PAPER]
        distinct = [attack for index, attack in enumerate(attacks) if attack not in attacks[:index]]
        return [preset(attack, steps=self.settings.steps) for attack in distinct]
