"""A benchmark's page and chart."""

from pathlib import Path

from advyolo.reports import figures
from advyolo.reports.pages import write_page
from advyolo.results.bench_result import BenchResult


def write_bench_report(folder: Path, results: BenchResult) -> list[Path]:
    attacks = [row for row in results.attacks if not row.control]
    names = list(dict.fromkeys(row.name for row in attacks))
    charts = []
    written = [folder / "report.html"]
    for eps in sorted({row.eps for row in attacks}):
        points = {
            name: [(r.seconds_per_image or 0, r.atr, r.atr_interval) for r in attacks if (r.name, r.eps) == (name, eps)]
            for name in names
        }
        lines = [figures.Line(name, points[name], index) for index, name in enumerate(names) if points[name]]
        chart = figures.line_chart(lines, "seconds per image", f"ATR at ε = {eps}", rate=True, log_x=True)
        written += figures.save(chart, folder / f"atr-by-seconds-eps{eps}")
        charts.append(figures.inline(chart))
    write_page(written[0], "tables", heading="Benchmark", tables=results.tables(), charts=charts)
    return written
