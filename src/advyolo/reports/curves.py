"""The small chart of one cause: how much of its clean result a target keeps at each step.

It is laid out here and drawn by a template as SVG, since an audit's page is written again after every stage, and
Matplotlib would take seconds each time.
"""

from dataclasses import dataclass
from typing import NamedTuple

from advyolo.judge.figure import Figure
from advyolo.judge.limits import HOLDS_UP_TO
from advyolo.reports.causes import Cause

_WIDTH = 360
_HEIGHT = 172
_LEFT = 38
_RIGHT = 344
_TOP = 6
_BOTTOM = 136
_HIGHEST_SHARE = 1.1  # chance can lift a figure over the clean one
_TICK_WIDTH = 24

Point = tuple[float, float]


class Series(NamedTuple):
    """A line through `points`, and the outline of the `band` of its intervals."""

    name: str
    points: list[Point]
    band: list[Point]


@dataclass(frozen=True)
class Curve:
    """A chart in the coordinates of its SVG. The shaded `failing` area begins at the step where the target fails."""

    series: list[Series]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    limit_y: float
    failing_x: float | None
    width = _WIDTH
    height = _HEIGHT
    left = _LEFT
    right = _RIGHT
    top = _TOP
    bottom = _BOTTOM


def curve_of(cause: Cause) -> Curve | None:
    """Lay out a cause's chart, or give None if it has no scale or the target had nothing to lose."""
    last = cause.steps[-1].position
    if not (cause.axis and last) or cause.worst.asr.value is None:
        return None
    xs = [round(_LEFT + (_RIGHT - _LEFT) * step.position / last, 1) for step in cause.steps]
    x_ticks: list[tuple[float, str]] = [(_LEFT, cause.clean_tick)]
    failing_x = None
    for x, step in zip(xs, cause.steps, strict=True):
        if x - x_ticks[-1][0] >= _TICK_WIDTH:
            x_ticks.append((x, step.tick))
        if step is cause.fails:
            failing_x = x
    return Curve(
        series=[
            _series("map", xs, [step.asr for step in cause.steps]),
            _series("recall", xs, [step.hidden for step in cause.steps]),
        ],
        x_ticks=x_ticks,
        y_ticks=[(_y(share), f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)],
        limit_y=_y(1 - HOLDS_UP_TO),
        failing_x=failing_x,
    )


def _series(name: str, xs: list[float], losses: list[Figure]) -> Series:
    """Lay out the shares that are kept, beginning with the whole on the clean images."""
    start: Point = (_LEFT, _y(1))
    points = [start]
    upper = [start]
    lower = []
    for x, loss in zip(xs, losses, strict=True):
        if loss.value is not None:
            least_loss, most_loss = loss.interval or (loss.value, loss.value)
            points.append((x, _y(1 - loss.value)))
            upper.append((x, _y(1 - least_loss)))
            lower.append((x, _y(1 - most_loss)))
    return Series(name, points, upper + lower[::-1])


def _y(share: float) -> float:
    """Place a share on the vertical axis."""
    return round(_BOTTOM - (_BOTTOM - _TOP) * min(max(share, 0), _HIGHEST_SHARE) / _HIGHEST_SHARE, 1)
