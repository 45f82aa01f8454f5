"""An attack is data: an objective, views, gradient filters and a step rule, which one loop runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from torch import Tensor

from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import require
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import Output


@dataclass(frozen=True)
class Batch:
    """Images [B, 3, H, W] in grey levels, with each one's objects and its own random generator.

    `shared` draws the same numbers for every image of a run; use it for whatever decides a tensor's shape.
    `memory` lasts for all steps on these images. `pretrained` says that a source began from public weights.
    """

    images: Tensor
    objects: Sequence[Boxes]
    rngs: Sequence[np.random.Generator]
    shared: np.random.Generator
    memory: dict[Any, Any]
    eps: float = 0
    step: int = 0
    steps: int = 1
    pretrained: bool = False

    def showing(self, images: Tensor, objects: Sequence[Boxes] | None = None) -> "Batch":
        return replace(self, images=images, objects=self.objects if objects is None else objects)

    def only(self, rows: list[int]) -> "Batch":
        """Some of the images, with nothing remembered."""
        objects = [self.objects[row] for row in rows]
        rngs = [self.rngs[row] for row in rows]
        return replace(self, images=self.images[rows], objects=objects, rngs=rngs, memory={})


@dataclass(frozen=True)
class Probe:
    """What an objective may look at: the source's pass over one view of the attacked images."""

    source: Callable[[Tensor], Output]
    view: Batch
    clean: Callable[[], Output]  # the pass over the clean images, without views; computed once
    names: Sequence[str]  # the source's classes, which the objects' labels index
    counted: Array  # those of them that the data has

    @unlocked_property
    def output(self) -> Output:
        return self.source(self.view.images)

    @property
    def objects(self) -> Sequence[Boxes]:
        return self.view.objects


Objective = Callable[[Probe], Tensor]  # a sum over the images, which the attack raises
View = Callable[[Batch], Batch]
Filter = Callable[[Tensor, Batch], Tensor]
StepRule = Callable[[Tensor, Batch], Tensor]  # from the filtered gradient to a change in grey levels
Start = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Attack:
    """A method and its settings. `eps` is in grey levels.

    Each entry of `views` is a chain that gives one gradient; they are averaged. Several sources are averaged too
    (by `weights`, if given), or with `sources="cascade"` each takes its own step in turn. `pseudo_objects` are drawn
    for an image that has no objects. With `alternatives`, the steps are spent in rounds, on the objective and on each
    of those in turn, and the result is the worst that the sources' own detections showed.
    """

    name: str
    objective: Objective | None
    step: StepRule | None
    views: tuple[tuple[View, ...], ...] = ((),)
    filters: tuple[Filter, ...] = ()
    start: Start | None = None
    eps: float = 20
    steps: int = 25
    sources: Literal["mean", "cascade"] = "mean"
    weights: tuple[float, ...] | None = None
    pseudo_objects: int = 8
    version: int = 1
    reconstruction: bool = False
    alternatives: tuple[tuple[Objective, StepRule], ...] = ()

    def __post_init__(self) -> None:
        whole = 0 <= self.eps <= 255 and float(self.eps).is_integer()
        require(whole, f"eps is a whole number of grey levels from 0 to 255 (8 means 8/255), not {self.eps}")
        require(self.steps >= (0 if self.is_control else 1), f"steps must be at least 1, not {self.steps}")
        object.__setattr__(self, "eps", int(self.eps))

    @property
    def mu(self) -> float | None:
        """The decay of its momentum, if it has any."""
        return next((getattr(part, "mu", None) for part in self.filters if hasattr(part, "mu")), None)

    @property
    def summary(self) -> str:
        return f"{self.name}, ε = {self.eps}, {self.steps} steps" + (f", μ = {self.mu}" if self.mu is not None else "")

    @property
    def is_control(self) -> bool:
        """Whether it is mere noise, which needs no source."""
        return self.objective is None
