"""A measured number, and what it shows."""

import math
from dataclasses import dataclass

from advyolo.metrics.rates import Estimate
from advyolo.results.measures import Interval


@dataclass(frozen=True)
class Figure:
    """A number with its 95% interval. It is `sampled` if it rests on only some of the images.

    The value is None where it is undefined, as a share of nothing is.
    """

    value: float | None
    interval: Interval = None
    sampled: bool = False

    @classmethod
    def of(cls, estimate: Estimate, sampled: bool) -> "Figure":
        """Make a figure from a value and its resamples."""
        return cls(estimate.value, estimate.interval(), sampled)

    @classmethod
    def larger(cls, first: "Figure", second: "Figure") -> "Figure":
        """Return the larger of two figures, with the larger of each bound. An undefined one is passed over."""
        if first.value is None or second.value is None:
            return second if first.value is None else first
        value = max(first.value, second.value)
        sampled = first.sampled or second.sampled
        if not (first.interval or second.interval):
            return cls(value, None, sampled)
        first_bounds = first.interval or [first.value, first.value]
        second_bounds = second.interval or [second.value, second.value]
        return cls(value, list(map(max, first_bounds, second_bounds)), sampled)

    @property
    def half_width(self) -> float:
        """Half the width of the interval, which is infinite if there is none."""
        return (self.interval[1] - self.interval[0]) / 2 if self.interval else math.inf

    def lies_within(self, lowest: float = -math.inf, highest: float = math.inf) -> bool:
        """Say whether it lies within these bounds: by its whole interval if sampled, else by its value."""
        if self.value is None:
            return False
        if not self.sampled:
            return lowest <= self.value <= highest
        return self.interval is not None and lowest <= self.interval[0] and self.interval[1] <= highest

    def straddles(self, threshold: float) -> bool:
        """Say whether more images could still put it on either side of a threshold."""
        if self.value is None:
            return False
        return self.interval is None or self.interval[0] <= threshold <= self.interval[1]
