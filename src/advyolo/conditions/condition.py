"""A condition at one level, ready to be applied to an image, and how a user's arguments name conditions."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from advyolo.conditions.natural import KINDS, LEVELS, MAX_LEVEL, SENSORS
from advyolo.conditions.own import apply_own
from advyolo.core.boxes import Array, Boxes
from advyolo.core.errors import require, unknown


@dataclass(frozen=True)
class Condition:
    """One of our kinds at a `level` from 0 to 3, several of them together, or a user's `own`, which has no levels.

    For several together, `mix` has each kind with its share of the level, in the order in which they are applied:
    `haze:2+blur:1` is at level 2, with shares of 1 and 0.5. So they grow and shrink together.
    """

    name: str
    level: float = 1
    own: Any = None
    mix: tuple[tuple[str, float], ...] = ()

    def at(self, level: float) -> "Condition":
        """Give the same condition at another level."""
        return replace(self, level=int(level) if level == int(level) else float(level))

    @property
    def parts(self) -> list[tuple[str, float]]:
        """Our kinds that this applies, each with its own level."""
        if self.own is not None:
            return []
        shares = self.mix or ((self.name, 1),)
        return [(kind, share * self.level) for kind, share in shares]

    @property
    def label(self) -> str:
        """The condition as `--condition` spells it, such as `haze:2+blur:1`."""
        return "+".join(f"{kind}:{level:g}" for kind, level in self.parts) or self.name

    @property
    def words(self) -> str:
        """The level in physical words, such as `σ = 2 px`."""
        return " and ".join(KINDS[kind].words_at(level) for kind, level in self.parts) or "as given"

    @property
    def value(self) -> float | None:
        """The level in its physical unit. Several kinds share no unit, so theirs is the level; a user's has none."""
        if self.own is not None:
            return None
        return float(self.level) if self.mix else KINDS[self.name].value_at(self.level)

    @property
    def unit(self) -> str:
        """A template that puts `value` into words. For several kinds together it is the words themselves."""
        if self.own is not None:
            return ""
        return self.words if self.mix else KINDS[self.name].unit

    def __call__(self, pixels: Array, objects: Boxes, rng: np.random.Generator, gsd: float | None = None) -> Array:
        """Apply the condition to an RGB image of uint8, which is left as it is.

        Only a user's MAITE augmentation reads the `objects`, and `gsd`, the metres that a pixel covers.
        """
        if self.own is not None:
            return apply_own(self.own, self.name, pixels, objects, gsd)
        if not self.level:
            return pixels
        pixels = np.ascontiguousarray(pixels)
        if _is_grey(pixels):  # one channel takes no colour from airlight or noise, and a third of the time
            return cv2.cvtColor(self._apply(cv2.extractChannel(pixels, 0), rng), cv2.COLOR_GRAY2RGB)
        return self._apply(pixels, rng)

    def _apply(self, pixels: Array, rng: np.random.Generator) -> Array:
        """Run the model of each of our kinds in turn."""
        for name, level in self.parts:
            if level:
                kind = KINDS[name]
                pixels = kind.apply(pixels, kind.value_at(level), rng)
        return pixels


def _is_grey(pixels: Array) -> bool:
    """Tell whether the three channels are equal everywhere. Most colour images are known from their first row."""
    return all(np.array_equal(rows[..., 1:], rows[..., :2]) for rows in (pixels[:1], pixels))


ConditionLike = str | Condition | Callable[..., Any]
_Part = tuple[str, float | None]  # a kind, and its level if one was given


def conditions_of(given: Sequence[ConditionLike], sensor: str | None = None) -> tuple[Condition, ...]:
    """List the conditions that are named, each once, or if none is, the default ones of the `sensor`.

    `haze` stands for its three levels and `haze:2` for one; `haze:2+blur:1` applies both. A callable is a user's own.
    """
    defaults = () if sensor is None else _defaults(sensor)
    conditions: list[Condition] = []
    for entry in given or defaults:
        if isinstance(entry, Condition):
            named = [entry]
        elif isinstance(entry, str):
            named = [_condition(_parts(entry), level) for level in LEVELS]
        else:
            named = [_own(entry, conditions)]
        for condition in named:
            if condition not in conditions:
                conditions.append(condition)
    return tuple(conditions)


def random_condition(
    rng: np.random.Generator, sensor: str = "optical", among: Sequence[ConditionLike] = ()
) -> Condition:
    """Draw one of `among`, or of the sensor's default conditions. A name without a level gets any from 0 to 3."""
    defaults = _defaults(sensor)
    choices = among or defaults
    entry = choices[int(rng.integers(len(choices)))]
    if isinstance(entry, str):
        return _condition(_parts(entry), rng.uniform(0, MAX_LEVEL))
    return entry if isinstance(entry, Condition) else _own(entry, ())


def _defaults(sensor: str) -> tuple[str, ...]:
    """Give the kinds that a sensor meets by default."""
    if sensor not in SENSORS:
        raise unknown("sensor", sensor, SENSORS)
    return SENSORS[sensor]


def _parts(text: str) -> list[_Part]:
    """Read text such as `haze:2+blur` as kinds with their levels."""
    parts: list[_Part] = []
    for written in text.lower().split("+"):
        name, _, level = (word.strip() for word in written.partition(":"))
        if name not in KINDS:
            raise unknown("condition", name, KINDS)
        if not level:
            parts.append((name, None))
            continue
        valid = re.fullmatch(r"\d+\.?\d*|\.\d+", level) and float(level) <= MAX_LEVEL
        scale = ", ".join(f"{whole} is {KINDS[name].words_at(whole)}" for whole in (0, *LEVELS))
        require(valid, f"condition {text}: the level of {name} is from 0 to {MAX_LEVEL}, where {scale}")
        parts.append((name, float(level)))
    return parts


def _condition(parts: list[_Part], default_level: float) -> Condition:
    """Make one condition of the parts. Those without a level of their own take `default_level`."""
    names = [name for name, _ in parts]
    levels = [default_level if level is None else level for _, level in parts]
    highest = max(levels)
    if len(parts) == 1:
        return Condition(names[0]).at(highest)
    if min(levels) == highest:  # these lie on one curve, whatever the level
        return Condition("+".join(names), mix=tuple((name, 1.0) for name in names)).at(highest)
    pairs = list(zip(names, levels, strict=True))
    spelling = "+".join(f"{name}:{level:g}" for name, level in pairs)
    return Condition(spelling, mix=tuple((name, level / highest) for name, level in pairs)).at(highest)


def _own(own: Callable[..., Any], earlier: Collection[Condition]) -> Condition:
    """Wrap a user's function or augmentation, under a name that neither ours nor an earlier condition has."""
    metadata = getattr(own, "metadata", None) or {}
    name = str(metadata.get("id") or getattr(own, "__name__", type(own).__name__))
    if name in KINDS or any(name == other.name for other in earlier):
        name = f"{name}-{len(earlier) + 1}"
    return Condition(name, own=own)
