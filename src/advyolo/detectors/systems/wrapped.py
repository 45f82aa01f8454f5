"""A system whose detections are its own, and whose gradients are those of the network inside it."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink
from advyolo.core.pixels import size_of
from advyolo.detectors.base import Detector, Source
from advyolo.detectors.systems.guessing import Slicing, guess_slicings
from advyolo.detectors.systems.replay import Replay
from advyolo.detectors.systems.slices import Slice
from advyolo.detectors.systems.source import SlicedSource, Usage
from advyolo.detectors.systems.watching import Watcher


class Survey(NamedTuple):
    """How a system uses a network, and whether that use gives the system's own detections on the examples."""

    usage: Usage
    is_confirmed: bool


@dataclass(kw_only=True, eq=False)
class Wrapped(Detector):
    """A `system` with the `network` inside it. `link` has the network's classes against the system's."""

    system: Detector
    network: Detector
    link: ClassLink
    examples: Sequence[Array]
    _survey: Survey | None = None
    _sources: dict[torch.dtype, Source] = field(default_factory=dict)
    _surveying: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def around(cls, system: Detector, network: Detector, link: ClassLink, examples: Sequence[Array]) -> "Wrapped":
        """Describe the pair as the system, but with the network's size and origin."""
        description = system.description()
        description.update(parameters=network.parameters, trained_on=network.trained_on, base=network.base)
        return cls(**description, system=system, network=network, link=link, examples=examples)

    def predict(self, images: Sequence[Array], max_detections: int = 300) -> list[Boxes]:
        """Return the system's own detections."""
        return self.system.predict(images, max_detections)

    def source(self, dtype: torch.dtype) -> Source | None:
        """Return the network's gradients on the system's slices, if the network has any."""
        network = self.network.source(dtype)
        if network is None:
            self.no_gradients = f"nor has the network inside it, as {self.network.no_gradients}"
            return None
        return self._sources.setdefault(dtype, SlicedSource(network, self.link, self.survey().usage))

    def survey(self) -> Survey:
        """Find how the system uses the network, once."""
        with self._surveying:
            if self._survey is None:
                self._survey = _survey(self.system, self.network, self.link, self.examples)
            return self._survey

    def describe(self) -> str:
        """Say in a phrase what the network sees of an image like the first example."""
        size = size_of(self.examples[0])
        phrases = dict.fromkeys(_describe_slice(part, size) for part in self.survey().usage.slices(size))
        return ", and ".join(sorted(phrases, reverse=True))


def _survey(system: Detector, network: Detector, link: ClassLink, examples: Sequence[Array]) -> Survey:
    """Watch the system's network if that can be seen, and otherwise guess from its detections."""
    replays = [Replay(system, network, link, pixels) for pixels in examples]
    telling = [replay for replay in replays if len(replay.expected)]
    watched = functools.cache(Watcher(system).slices)
    is_visible = all(watched(replay.size) for replay in replays)
    surveys = []
    for swaps_colours in (False, True):
        slices = _watched_slices(watched, network) if is_visible else _guessed_slices(replays, network, swaps_colours)
        is_confirmed = bool(telling) and all(replay.confirms(slices(replay.size), swaps_colours) for replay in telling)
        survey = Survey(Usage(slices, is_visible or is_confirmed, swaps_colours), is_confirmed)
        if is_confirmed:
            return survey
        surveys.append(survey)
    return surveys[0]


def _watched_slices(watched: Callable[[Size], list[Slice]], network: Detector) -> Callable[[Size], list[Slice]]:
    """Fall back on the whole image at a size, such as a tiny one, at which no input of the network was recognised."""
    return lambda size: watched(size) or Slicing(None, network.imgsz).slices(size)


def _guessed_slices(replays: Sequence[Replay], network: Detector, swaps_colours: bool) -> Callable[[Size], list[Slice]]:
    slicings = guess_slicings(replays, network.imgsz, swaps_colours)
    return lambda size: sorted({part for rule in slicings for part in rule.slices(size)})


def _describe_slice(part: Slice, size: Size) -> str:
    if part.window == (0, 0, *size):
        return f"the whole image at {max(part.across.length, part.down.length)} px"
    return f"slices at {part.across.scale:.3g} times their size"
