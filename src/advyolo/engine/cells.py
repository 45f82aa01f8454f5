"""A cell of an experiment."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from advyolo.attacks.loop import LinkedSource
from advyolo.attacks.objectives import HideChosen
from advyolo.attacks.parts import Attack
from advyolo.core.classes import positions
from advyolo.core.errors import InputError, require, unknown
from advyolo.core.regions import REGIONS
from advyolo.detectors.handles import Model


@dataclass(frozen=True)
class Cell:
    """One attack, from given sources, with one seed, on every pixel or on one `region`."""

    attack: Attack
    sources: tuple[Model, ...] = ()
    seed: int = 0
    region: str | None = None

    def __post_init__(self) -> None:
        require(self.seed >= 0, "--seed must not be negative")
        require(self.region in (None, *REGIONS), f"--region is one of {', '.join(REGIONS)}")
        if self.attack.is_control:
            object.__setattr__(self, "sources", ())

    @property
    def label(self) -> str:
        return f"{self.attack.name} ε={self.attack.eps}" + "".join(f" {source.name}" for source in self.sources)

    def members(self, names: Sequence[str], device: torch.device, dtype: torch.dtype) -> list[LinkedSource]:
        """The sources as the attack loop takes them, for data with these classes."""
        if isinstance(aim := self.attack.objective, HideChosen):
            for name in (n for n, at in zip(aim.classes, positions(aim.classes, names), strict=True) if at < 0):
                raise unknown("class", name, names)
        members = []
        for model in self.sources:
            if (source := model.load(device).source(dtype)) is None:
                raise InputError(f"{model.where}: has no gradients, so it can be a target but not a source")
            members.append(LinkedSource(source, model.link(names, device), pretrained=bool(model.load(device).base)))
        return members
