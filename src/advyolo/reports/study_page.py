"""A study's report: every table and figure, in one page and as files fit for a paper."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from advyolo.core.files import digest, write, write_json
from advyolo.core.parsing import read_json
from advyolo.core.tables import Entry, Number, Table, csv_text, percent
from advyolo.metrics.rates import Estimate, defined
from advyolo.reports import figures
from advyolo.reports.figures import Figure
from advyolo.reports.pages import write_page
from advyolo.results.measures import (
    RATE_COLUMNS,
    CellRecord,
    ScoreRecord,
    accuracy_table,
    footnote,
    long_table,
    rate_fields,
)
from advyolo.results.study_result import OnDataset, StudyResult

Part = tuple[str, Table | Figure]  # the end of a file's name, and what goes in the file
_SETTINGS = {"steps": "steps", "mu": "μ", "eps": "ε (grey levels)"}  # that a study can sweep, with their axes' names
_COSTS = {"seconds_per_image": "seconds per image", "psnr": "PSNR (dB)", "ssim": "SSIM"}
_MEASURES = {"atr": "ATR", **_COSTS}


def write_study_report(folder: Path, results: StudyResult) -> list[Path]:
    """Write the page, the CSV file, and each table and figure as files of its own. Return all those files."""
    pictures = read_json(folder / "gallery.json")
    sections = []
    written: list[Path] = []
    stems: set[str] = set()
    for name, dataset in results.datasets.items():
        for title, parts in _sections(dataset, pictures[name]):
            for suffix, part in parts:
                stem = _file_stem([name, title, suffix], stems)
                stems.add(stem.lower())
                written += _save(part, folder, stem)
            tables = [part for _, part in parts if isinstance(part, Table)]
            charts = [(suffix, figures.inline(part)) for suffix, part in parts if isinstance(part, Figure)]
            sections.append({"title": f"{name}: {title}", "tables": tables, "charts": charts})
    _remove_outdated(folder, written)
    write(folder / "results.csv", _every_result(results))
    write_page(folder / "report.html", "study", results=results, sections=sections)
    return [folder / "report.html", folder / "results.csv", *written]


def _sections(dataset: OnDataset, pictures: dict[str, Any]) -> Iterator[tuple[str, list[Part]]]:
    """Give the title and parts of each section for one dataset: its models, and then each study."""
    yield "models", [("clean", accuracy_table(dataset.clean)), ("sizes", _size_table(dataset))]
    for title, study in dataset.studies.items():
        cells = _averaged_over_seeds([dataset.cells[index] for index in study.cells], dataset.clean)
        parts: list[Part] = []
        for kind in study.show:
            parts += _parts(kind, cells, list(dataset.clean), pictures.get(title))
        yield title, parts


def _every_result(results: StudyResult) -> str:
    """Write CSV with a row for each dataset, attack and target. The last two columns are the interval of the ATR."""
    rows: list[list[Entry]] = []
    for name, dataset in results.datasets.items():
        clean = long_table(dataset.clean, [])
        rows += [[name, *row, None, None] for row in clean.rows]
        for cell in dataset.cells:
            low, high = cell.atr_interval or (None, None)
            rows += [[name, *row, low, high] for row in long_table({}, [cell]).rows]
    return csv_text(["dataset", *clean.header, "atr_low", "atr_high"], rows)


def _file_stem(names: list[str], taken: set[str]) -> str:
    """Join names into a file's stem that differs from those `taken`, even where letter case does not count."""
    stem = re.sub(r"[^\w-]+", "-", "-".join(names))[-100:]
    if stem.lower() in taken:
        return f"{stem}-{digest(names)[:6]}"
    return stem


def _remove_outdated(folder: Path, written: list[Path]) -> None:
    """Delete the tables and figures that an earlier report wrote and this one did not. A user's own files stay."""
    listing = folder / ".advyolo" / "written.json"
    names = {path.name for path in written}
    outdated = set(read_json(listing)) - names if listing.exists() else set()
    for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if path.name in outdated:
            path.unlink()
    write_json(listing, sorted(names))


def _save(part: Table | Figure, folder: Path, stem: str) -> list[Path]:
    """Write a figure as PDF and SVG, or a table as CSV and LaTeX."""
    if isinstance(part, Figure):
        return figures.save(part, folder / "figures" / stem)
    files = {
        folder / "tables" / f"{stem}.csv": _with_interval_columns(part).csv(),
        folder / "tables" / f"{stem}.tex": _with_interval_rows(part).latex(),
    }
    for path, text in files.items():
        write(path, text)
    return list(files)


def _interval_of(entry: Entry) -> Sequence[float] | None:
    """Give the interval of a table's entry, if it has one."""
    return entry.interval if isinstance(entry, Number) else None


def _with_interval_columns(table: Table) -> Table:
    """Add, after a table's last column, `NAME low` and `NAME high` for each column that has intervals."""
    header = list(table.header)
    rows = [list(row) for row in table.rows]
    for column, name in enumerate(table.header):
        intervals = [_interval_of(row[column]) for row in table.rows]
        if any(intervals):
            header += [f"{name} low", f"{name} high"]
            for row, interval in zip(rows, intervals, strict=True):
                row += interval or (None, None)
    return replace(table, header=header, rows=rows)


def _with_interval_rows(table: Table) -> Table:
    """Add, under each row that has intervals, a row that holds them, so that a printed table stays narrow."""
    rows: list[Sequence[Entry]] = []
    for row in table.rows:
        rows.append(row)
        if any(map(_interval_of, row)):
            rows.append([f"({entry.spread})" if isinstance(entry, Number) and entry.interval else "" for entry in row])
    return replace(table, rows=rows, note=f"{table.note} Ranges in brackets are 95% intervals.".strip())


def _parts(kind: str, cells: list[CellRecord], targets: list[str], pictures: Any) -> Iterator[Part]:
    """Make what one entry of a study's `show` list asks for. Any other entry names a setting to sweep."""
    if kind == "table":
        yield "table", _method_table(cells, targets)
    elif kind == "heatmap":
        yield from _heat_maps(cells, targets)
    elif kind == "gallery":
        panels = [(panel["label"], _decoded(panel), *panel["detections"].values()) for panel in pictures["gallery"]]
        yield "gallery", figures.gallery_chart(panels)
    elif kind == "surfaces":
        yield "surfaces", figures.surface_chart(pictures["surfaces"])
    else:
        yield from _sweep(kind, cells)


def _heat_maps(cells: list[CellRecord], targets: list[str]) -> Iterator[Part]:
    """Draw, for each attack and ε, the ASR from each source on each target."""
    for (name, eps), group in _grouped(cells, "name", "eps").items():
        sources = [", ".join(cell.sources) for cell in group]
        rates = []
        for cell in group:
            rates.append([percent(cell.asr[target], marked=target in cell.white_box) for target in targets])
        title = f"ASR of {name} at ε = {eps} (* white-box)"
        yield f"heatmap-{name}-eps{eps}", figures.heat_map(sources, targets, rates, title)


def _method_table(cells: list[CellRecord], targets: list[str]) -> Table:
    """Tabulate each attack's ASR on each target, with its ε and whichever other settings vary."""
    columns = {"eps": "ε"}
    for setting in ("mu", "steps"):
        values = {cell[setting] for cell in cells} - {None}
        if len(values) > 1:
            columns[setting] = _SETTINGS[setting]
    rows: list[list[Entry]] = []
    for cell in sorted(cells, key=lambda cell: cell.eps):
        sources = [f"{name}*" if name in cell.white_box else name for name in cell.sources]
        settings = ["" if cell[setting] is None else cell[setting] for setting in columns]
        rows.append([cell.method, ", ".join(sources), *settings, *cell.rate_cells()])
    header = ["attack", "source", *columns.values(), *targets, *RATE_COLUMNS]
    return Table("ASR on each target", header, rows, footnote(cells))


def _sweep(setting: str, cells: list[CellRecord]) -> Iterator[Part]:
    """Draw each measure against one setting, with a line for the cells that agree in all the rest."""
    with_setting = [cell for cell in cells if cell[setting] is not None]
    others = [other for other in _SETTINGS if other != setting]
    groups = _grouped(with_setting, "name", "sources", *others).values()
    for measure, axis in _MEASURES.items():
        lines = []
        for colour, group in enumerate(groups):
            label = " ".join([group[0].name, *group[0].sources])
            if setting != "eps":
                label += f" ε={group[0].eps}"
            points = [(cell[setting], cell[measure], cell.get(f"{measure}_interval")) for cell in group]
            lines.append(figures.Line(label, points, colour))
        yield f"{measure}-by-{setting}", figures.line_chart(lines, _SETTINGS[setting], axis, rate=measure == "atr")


def _size_table(dataset: OnDataset) -> Table:
    """Tabulate each model's size and cost."""
    rows: list[list[Entry]] = []
    for name, size in dataset.sizes.items():
        parameters = Number(size["parameters"] / 1e6, ".2f")
        costs = [Number(size["gflops"], ".1f"), Number(size["megabytes"], ".1f")]
        accuracy = [Number(size.get("map"), interval=size.get("map_interval")), Number(size.get("map50"))]
        rows.append([name, parameters, *costs, *accuracy])
    note = "In float32, on one square image. A model without mAP is untrained, and is listed for its size alone."
    return Table("Sizes", ["model", "parameters (M)", "GFLOPs", "MB", "mAP", "mAP50"], rows, note)


def _grouped(cells: list[CellRecord], *fields: str) -> dict[tuple[Any, ...], list[CellRecord]]:
    """Group the cells that agree in these fields."""
    groups = defaultdict(list)
    for cell in cells:
        values = [cell[field] for field in fields]
        hashable = tuple(tuple(value) if isinstance(value, list) else value for value in values)
        groups[hashable].append(cell)
    return groups


def _averaged_over_seeds(cells: list[CellRecord], clean: dict[str, ScoreRecord]) -> list[CellRecord]:
    """Replace the cells that differ only in their seed by their mean."""
    groups = _grouped(cells, "name", "sources", *_SETTINGS).values()
    return [group[0] if len(group) == 1 else _mean_cell(group, clean) for group in groups]


def _mean_cell(group: list[CellRecord], clean: dict[str, ScoreRecord]) -> CellRecord:
    """Give a copy of the first cell, with the rates and costs of the whole group."""
    mean = CellRecord(**group[0])
    asr = {}
    for target, clean_score in clean.items():
        attacked = Estimate.mean(cell.scores[target].estimate for cell in group)
        asr[target] = attacked.lost_from(clean_score.estimate)
    black_box = [target for target in asr if target not in mean.white_box]
    mean.update(rate_fields(asr, black_box))
    for cost in _COSTS:
        mean[cost] = defined(np.array([cell[cost] for cell in group], float).mean())
    return mean


def _decoded(panel: dict[str, Any]) -> Any:
    """Give a stored panel's picture as RGB pixels, at the size to which its boxes refer."""
    pixels: Any = cv2.imdecode(np.frombuffer(base64.b64decode(panel["image"]), np.uint8), cv2.IMREAD_COLOR)
    return cv2.resize(pixels[..., ::-1], panel["size"])
