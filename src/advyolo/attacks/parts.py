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
    `grey` says for each image whether it must stay grey; if it is empty, none must.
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
    grey: Sequence[bool] = ()

    def showing(self, images: Tensor, objects: Sequence[Boxes] | None = None) -> "Batch":
        """Return this batch with other images, and with other objects if the geometry has changed."""
        return replace(self, images=images, objects=self.objects if objects is None else objects)

    def only(self, rows: list[int]) -> "Batch":
        """Return a batch of the images in these rows, with an empty memory."""
        return replace(
            self,
            images=self.images[rows],
            objects=[self.objects[row] for row in rows],
            rngs=[self.rngs[row] for row in rows],
            memory={},
            grey=[self.grey[row] for row in rows] if self.grey else (),
        )


@dataclass(frozen=True)
class Probe:
    """What an objective may look at: the source's pass over one view of the attacked images."""

    source: Callable[[Tensor], Output]
    view: Batch
    clean: Callable[[], Output]  # the pass over the clean images, without views; computed once
    names: Sequence[str]  # the source's classes, which the objects' labels index
    counted: Array  # the indices of those classes that the data has

    @unlocked_property
    def output(self) -> Output:
        """The source's pass over the view, which is run when first asked for."""
        return self.source(self.view.images)

    @property
    def objects(self) -> Sequence[Boxes]:
        """Each image's objects, where they lie in the view."""
        return self.view.objects


Objective = Callable[[Probe], Tensor]  # a sum over the images, which the attack raises
View = Callable[[Batch], Batch]
Filter = Callable[[Tensor, Batch], Tensor]
StepRule = Callable[[Tensor, Batch], Tensor]  # from the filtered gradient to a change in grey levels
Start = Callable[[Batch], Tensor]  # the change in grey levels before the first step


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
        is_whole = 0 <= self.eps <= 255 and float(self.eps).is_integer()
        require(is_whole, f"eps is a whole number of grey levels from 0 to 255 (8 means 8/255), not {self.eps}")
        min_steps = 0 if self.is_control else 1
        require(self.steps >= min_steps, f"steps must be at least 1, not {self.steps}")
        require(self.is_control or self.step is not None, f"{self.name} has an objective, and so needs a step rule")
        object.__setattr__(self, "eps", int(self.eps))

    def __hash__(self) -> int:
        # The parts are left out, since a user's own need not be hashable. Equality still compares them.
        return hash((self.name, self.eps, self.steps, self.version))

    @property
    def mu(self) -> float | None:
        """The decay of its momentum, if it has any."""
        for part in self.filters:
            if hasattr(part, "mu"):
                return part.mu
        return None

    @property
    def summary(self) -> str:
        """Its name and settings, in a line for people."""
        text = f"{self.name}, ε = {self.eps}, {self.steps} steps"
        return text if self.mu is None else f"{text}, μ = {self.mu}"

    @property
    def is_control(self) -> bool:
        """Whether it is mere noise, which needs no source."""
        return self.objective is None
