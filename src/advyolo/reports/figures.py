"""Charts, for inline use in a page and as PDF and SVG files."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from advyolo.core.files import private_settings, write

with private_settings():
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.ticker import LogLocator, PercentFormatter, ScalarFormatter

INK = "#010101"  # replaced in a page by the text's colour, so that charts follow dark mode
_COLOURS = ("#2f7ed8", "#e6702e", "#2a9d6f", "#c4549c", "#b89a00", "#8a6fdf", "#3aafc4", "#888888")
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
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
    """Points as (x, y, interval of y or None)."""

    label: str
    points: Sequence[tuple[float, float | None, Sequence[float] | None]]
    colour: int = 0
    dashed: bool = False


@contextmanager
def _figure(width: float = 5.2, height: float = 3.7) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height))


def line_chart(lines: Sequence[Line], x_label: str, y_label: str, rate: bool = False, log_x: bool = False) -> Figure:
    with _figure(height=3.2 + 0.22 * ((len(lines) + 1) // 2)) as figure:
        axes = figure.subplots()
        handles = []
        for line in lines:
            points = [p for p in sorted(line.points, key=lambda p: p[0]) if p[1] is not None]
            colour = _colour(line.colour)
            xs = [p[0] for p in points]
            ys = [p[1] or 0.0 for p in points]
            handles += axes.plot(xs, ys, "--" if line.dashed else "-", marker="o", markersize=4, color=colour)
            if points and not line.dashed:
                low, high = np.array([p[2] or (p[1], p[1]) for p in points]).T
                axes.fill_between(xs, low, high, color=colour, alpha=0.13, linewidth=0)
                axes.vlines(xs, low, high, color=colour, alpha=0.4, linewidth=1)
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
            figure.legend(
                handles, [_short(line.label) for line in lines], loc="outside lower center", ncols=2, fontsize=9
            )
    return figure


def heat_map(rows: Sequence[str], columns: Sequence[str], values: Sequence[Sequence[Any]]) -> Figure:
    """Of `tables.Number`s that are rates."""
    with _figure(2.4 + 0.75 * len(columns), 1.5 + 0.42 * len(rows)) as figure:
        axes = figure.subplots()
        grid = np.array([[cell.value for cell in row] for row in values], float)
        axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=1)
        for (row, column), value in np.ndenumerate(grid):
            ink = "white" if value > 0.55 else INK if np.isnan(value) else "#111111"
            axes.text(
                column + 0.5, row + 0.5, str(values[row][column]), ha="center", va="center", color=ink, fontsize=9
            )
        axes.set_xticks(np.arange(len(columns)) + 0.5, map(_short, columns), rotation=30, ha="right")
        axes.set_yticks(np.arange(len(rows)) + 0.5, map(_short, rows))
        axes.set(xlabel="target", ylabel="source", ylim=(len(rows), 0))
    return figure


def surface_chart(surfaces: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    with _figure(6, 5.4) as figure:
        axes: Any = figure.add_subplot(projection="3d")
        for index, heights in enumerate(map(np.array, surfaces.values())):
            xs, ys = np.meshgrid(*map(np.arange, heights.shape[::-1]))
            axes.plot_surface(xs, ys, heights, color=_colour(index), alpha=0.5, linewidth=0, rasterized=True)
        axes.set(xlabel="x", ylabel="y", zlabel="mean change (grey levels)")
        axes.set_box_aspect(None, zoom=0.9)
        for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
            axis.pane.set_visible(False)
        handles = [Patch(color=_colour(index), alpha=0.7) for index in range(len(surfaces))]
        figure.legend(handles, list(surfaces), loc="outside lower center", ncols=2, fontsize=8)
    return figure


def gallery_chart(panels: Sequence[tuple[str, Any, Sequence[Mapping[str, Any]]]]) -> Figure:
    """Titled images, each with its detections."""
    columns = min(4, len(panels))
    rows = -(-len(panels) // columns)
    height, width = panels[0][1].shape[:2]
    with _figure(2.6 * columns, (0.35 + 2.5 * min(height / width, 2)) * rows) as figure:
        for index, (title, pixels, detections) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.imshow(pixels)
            for detection in detections:
                axes.fill(*zip(*detection["points"], strict=True), fill=False, edgecolor="#00e650", linewidth=0.7)
            axes.set(xlim=(0, pixels.shape[1]), ylim=(pixels.shape[0], 0))
            axes.set_title(title, fontsize=7, wrap=True)
            axes.set_axis_off()
    return figure


def inline(figure: Figure) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(text, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue().replace(INK, "currentColor")
    # Its one style rule would apply to the whole page.
    return Markup(re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL))


def save(figure: Figure, stem: Path) -> list[Path]:
    paths = [stem.with_name(f"{stem.name}.{kind}") for kind in ("pdf", "svg")]
    for path in paths:
        with matplotlib.rc_context(_STYLE):
            figure.savefig(content := io.BytesIO(), format=path.suffix[1:], dpi=200)
        write(path, content.getbuffer())
    return paths


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _short(label: str) -> str:
    return label if len(label) <= 36 else f"{label[:17]}…{label[-18:]}"
