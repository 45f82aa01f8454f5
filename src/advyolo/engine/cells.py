"""A cell: one attack from given sources, which makes one variant of the images."""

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

    def __hash__(self) -> int:
        """Leave out the attack's parts, since a user's own, such as a plain dataclass, may have no hash."""
        return hash((self.label, self.seed, self.region))

    @property
    def label(self) -> str:
        """The attack, its budget and its sources, for people to read."""
        return " ".join([self.attack.name, f"ε={self.attack.eps}", *(source.name for source in self.sources)])

    def linked_sources(self, names: Sequence[str], device: torch.device, dtype: torch.dtype) -> list[LinkedSource]:
        """Give the sources as the attack loop takes them, for data with these classes, or refuse the cell."""
        objective = self.attack.objective
        if isinstance(objective, HideChosen):
            for name, position in zip(objective.classes, positions(objective.classes, names), strict=True):
                if position < 0:
                    raise unknown("class", name, names)
        return [linked_source(model, names, device, dtype) for model in self.sources]


def linked_source(model: Model, names: Sequence[str], device: torch.device, dtype: torch.dtype) -> LinkedSource:
    """Give the differentiable side of a model, with its classes matched to the data's `names`."""
    detector = model.load(device)
    source = detector.source(dtype)
    if source is None:
        raise InputError(f"{model.where}: has no gradients, so it can be a target but not a source")
    return LinkedSource(source, model.link(names, device), pretrained=bool(detector.base))
