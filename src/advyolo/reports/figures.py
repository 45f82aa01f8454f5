"""The charts of studies and benchmarks, drawn by Matplotlib, for a page and as PDF and SVG files for a paper."""

import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from advyolo.core.files import private_settings, write
from advyolo.core.tables import Number

with private_settings():
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from matplotlib.ticker import LogLocator, PercentFormatter, ScalarFormatter

_INK = "#010101"  # replaced in a page by the text's colour, so that charts follow dark mode
_COLOURS = ("#2f7ed8", "#e6702e", "#2a9d6f", "#c4549c", "#b89a00", "#8a6fdf", "#3aafc4", "#888888")
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon", "text.parse_math"), False),
    "font.size": 10,
    "figure.constrained_layout.use": True,
    "savefig.transparent": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "advyolo",
    "pdf.fonttype": 42,
    "grid.alpha": 0.25,
}


class Line(NamedTuple):
    """A named line through points of (x, y, interval of y). `colour` is an index into the palette."""

    label: str
    points: Sequence[tuple[float, float | None, Sequence[float] | None]]
    colour: int = 0


@contextmanager
def _figure(width: float = 5.2, height: float = 3.7) -> Iterator[Figure]:
    """Start a figure of this size in inches, and keep our style in force while it is drawn."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height))


def line_chart(lines: Sequence[Line], x_label: str, y_label: str, rate: bool = False, log_x: bool = False) -> Figure:
    """Draw lines with their intervals. With `rate`, y is shown as a percentage."""
    legend_rows = math.ceil(len(lines) / 2)
    with _figure(height=3.2 + 0.22 * legend_rows) as figure:
        axes = figure.subplots()
        handles = [_draw_line(axes, line) for line in lines]
        ticks = sorted({point[0] for line in lines for point in line.points})
        if log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        elif len(ticks) <= 10:
            axes.set_xticks(ticks)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0) if rate else ScalarFormatter())
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.update_datalim([(1, 0)], updatex=False)  # the axis always shows zero
        axes.autoscale(axis="y")
        axes.grid(axis="y")
        if len(lines) > 1:
            labels = [_shortened(line.label) for line in lines]
            figure.legend(handles, labels, loc="outside lower center", ncols=2, fontsize=9)
    return figure


def _draw_line(axes: Axes, line: Line) -> Line2D:
    """Draw the points that are defined, with a band and bars for their intervals."""
    rows = [(x, y, *(interval or (y, y))) for x, y, interval in line.points if y is not None]
    xs, ys, lows, highs = np.reshape(sorted(rows), (-1, 4)).T
    colour = _colour(line.colour)
    (handle,) = axes.plot(xs, ys, marker="o", markersize=4, color=colour)
    if rows:
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.13, linewidth=0)
        axes.vlines(xs, lows, highs, color=colour, alpha=0.4, linewidth=1)
    return handle


def heat_map(sources: Sequence[str], targets: Sequence[str], rates: Sequence[Sequence[Number]], title: str) -> Figure:
    """Draw rates from 0 to 1 as shaded cells, with a row for each source and a column for each target."""
    with _figure(2.4 + 0.75 * len(targets), 1.5 + 0.42 * len(sources)) as figure:
        axes = figure.subplots()
        grid = np.array([[rate.value for rate in row] for row in rates], float)
        axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=1)
        for (row, column), value in np.ndenumerate(grid):
            text = str(rates[row][column])
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=_ink_on(value), fontsize=9)
        axes.set_xticks(np.arange(len(targets)) + 0.5, map(_shortened, targets), rotation=30, ha="right")
        axes.set_yticks(np.arange(len(sources)) + 0.5, map(_shortened, sources))
        axes.set(xlabel="target", ylabel="source", ylim=(len(sources), 0))
        figure.suptitle(title, fontsize=10)
    return figure


def _ink_on(rate: float) -> str:
    """Choose a colour of text that can be read on a heat map's cell. An undefined cell shows the page."""
    if np.isnan(rate):
        return _INK
    return "white" if rate > 0.55 else "#111111"


def surface_chart(surfaces: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Draw named perturbations of one image as surfaces in three dimensions."""
    with _figure(6, 5.4) as figure:
        axes: Any = figure.add_subplot(projection="3d")
        for index, surface in enumerate(surfaces.values()):
            heights = np.array(surface)
            ys, xs = np.indices(heights.shape)
            axes.plot_surface(xs, ys, heights, color=_colour(index), alpha=0.5, linewidth=0, rasterized=True)
        axes.set(xlabel="x", ylabel="y", zlabel="mean change (grey levels)")
        axes.set_box_aspect(None, zoom=0.9)
        for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
            axis.pane.set_visible(False)
        handles = [Patch(color=_colour(index), alpha=0.7) for index in range(len(surfaces))]
        figure.legend(handles, list(surfaces), loc="outside lower center", ncols=2, fontsize=8)
    return figure


def gallery_chart(panels: Sequence[tuple[str, Any, Sequence[Mapping[str, Any]]]]) -> Figure:
    """Draw panels of (title, pixels, detections), four to a row."""
    columns = min(4, len(panels))
    rows = math.ceil(len(panels) / columns)
    height, width = panels[0][1].shape[:2]
    row_inches = 0.35 + 2.5 * min(height / width, 2)
    with _figure(2.6 * columns, row_inches * rows) as figure:
        for index, (title, pixels, detections) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.imshow(pixels)
            for detection in detections:
                xs, ys = np.transpose(detection["points"])
                axes.fill(xs, ys, fill=False, edgecolor="#00e650", linewidth=0.7)
            axes.set(xlim=(0, pixels.shape[1]), ylim=(pixels.shape[0], 0))
            axes.set_title(title, fontsize=7, wrap=True)
            axes.set_axis_off()
    return figure


def inline(figure: Figure) -> Markup:
    """Give a figure as an SVG element for a page, in the colour of the page's text."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(text, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = text.getvalue().replace(_INK, "currentColor")
    element = document[document.index("<svg") :]
    # Its one style rule would apply to the whole page.
    return Markup(re.sub(r"<style.*?</style>", "", element, count=1, flags=re.DOTALL))


def save(figure: Figure, stem: Path) -> list[Path]:
    """Write a figure as `stem.pdf` and `stem.svg`, and return those files."""
    paths = []
    for kind in ("pdf", "svg"):
        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            figure.savefig(content, format=kind, dpi=200)
        path = stem.with_name(f"{stem.name}.{kind}")
        write(path, content.getbuffer())
        paths.append(path)
    return paths


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _shortened(label: str) -> str:
    """Cut the middle out of a long name, whose ends usually tell it from others."""
    return label if len(label) <= 36 else f"{label[:17]}…{label[-18:]}"
