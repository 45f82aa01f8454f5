"""A benchmark's page and charts."""

from pathlib import Path

from advyolo.reports import figures
from advyolo.reports.pages import write_page
from advyolo.results.bench_result import BenchResult
from advyolo.results.measures import CellRecord


def write_bench_report(folder: Path, results: BenchResult) -> list[Path]:
    """Write the page, and for each ε a chart of transfer rate against time. Return the files, the page first."""
    attacks = [cell for cell in results.attacks if not cell.control]
    page = folder / "report.html"
    written = [page]
    charts = []
    for eps in sorted({cell.eps for cell in attacks}):
        chart = figures.line_chart(
            _lines(attacks, eps), "seconds per image", f"ATR at ε = {eps}", rate=True, log_x=True
        )
        written += figures.save(chart, folder / f"atr-by-seconds-eps{eps}")
        charts.append(figures.inline(chart))
    write_page(page, "tables", heading="Benchmark", tables=results.tables(), charts=charts)
    return written


def _lines(attacks: list[CellRecord], eps: int) -> list[figures.Line]:
    """Make a line for each attack that ran at this ε. An attack has the same colour in every chart."""
    lines = []
    names = dict.fromkeys(cell.name for cell in attacks)
    for colour, name in enumerate(names):
        cells = [cell for cell in attacks if cell.name == name and cell.eps == eps]
        if cells:
            points = [(cell.seconds_per_image or 0, cell.atr, cell.atr_interval) for cell in cells]
            lines.append(figures.Line(name, points, colour))
    return lines
