"""A study's report: every table and figure, in one page and as files fit for a paper."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from advyolo.core.files import digest, write, write_json
from advyolo.core.parsing import read_json
from advyolo.core.tables import Entry, Number, Table, percent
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

Part = tuple[str, Table | Figure]  # a file name, and what goes in it
_SWEEPS = {"steps": "steps", "mu": "μ", "eps": "ε (grey levels)"}
_MEASURES = {"atr": "ATR", "seconds_per_image": "seconds per image", "psnr": "PSNR (dB)", "ssim": "SSIM"}


def write_study_report(folder: Path, results: StudyResult) -> list[Path]:
    pictures = read_json(folder / "gallery.json")
    sections = []
    everything = list[list[Entry]]()
    written = list[Path]()
    stems = set[str]()
    for name, dataset in results.datasets.items():
        studies: list[tuple[str, list[Part]]] = [
            ("models", [("clean", accuracy_table(dataset.clean)), ("sizes", _sizes(dataset))])
        ]
        for title, study in dataset.studies.items():
            rows = _over_seeds([dataset.cells[index] for index in study.cells], dataset.clean)
            shown = (_shown(kind, rows, list(dataset.clean), pictures[name].get(title)) for kind in study.show)
            studies.append((title, [part for parts in shown for part in parts]))
        for title, parts in studies:
            for suffix, part in parts:
                stem = re.sub(r"[^\w-]+", "-", f"{name}-{title}-{suffix}")[-100:]
                stem += f"-{digest([name, title, suffix])[:6]}" * (stem.lower() in stems)
                stems.add(stem.lower())
                written += _save(part, folder, stem)
            tables = [part for _, part in parts if isinstance(part, Table)]
            charts = [(suffix, figures.inline(part)) for suffix, part in parts if isinstance(part, Figure)]
            sections.append({"title": f"{name}: {title}", "tables": tables, "charts": charts})
        table = long_table(dataset.clean, dataset.cells)
        everything += [[name, *row] for row in table.rows]
    _remove_outdated(folder, written)
    write(folder / "results.csv", Table("", ["dataset", *table.header], everything).csv())
    write_page(folder / "report.html", "study", results=results, sections=sections)
    return [folder / "report.html", folder / "results.csv", *written]


def _remove_outdated(folder: Path, written: list[Path]) -> None:
    """Only files that we listed as ours, since a user's own may lie among them."""
    listing = folder / ".advyolo" / "written.json"
    names = {path.name for path in written}
    outdated = set(read_json(listing)) - names if listing.exists() else set()
    for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if path.name in outdated:
            path.unlink()
    write_json(listing, sorted(names))


def _save(part: Table | Figure, folder: Path, stem: str) -> list[Path]:
    if isinstance(part, Figure):
        return figures.save(part, folder / "figures" / stem)
    files = {folder / "tables" / f"{stem}.csv": part.csv(), folder / "tables" / f"{stem}.tex": part.latex()}
    for path, text in files.items():
        write(path, text)
    return list(files)


def _shown(kind: str, rows: list[CellRecord], targets: list[str], pictures: Any) -> Iterator[Part]:
    if kind == "table":
        yield "table", _method_table(rows, targets)
    elif kind == "heatmap":
        for (name, eps), alike in _grouped(rows, "name", "eps").items():
            values = [[percent(row.asr[t], None, t in row.white_box) for t in targets] for row in alike]
            chart = figures.heat_map([", ".join(row.sources) for row in alike], targets, values)
            chart.suptitle(
                f"ASR of {name} at ε = {eps} (* white-box)", color=figures.INK, fontsize=10, parse_math=False
            )
            yield f"heatmap-{name}-eps{eps}", chart
    elif kind == "gallery":
        yield (
            "gallery",
            figures.gallery_chart([(p["label"], _decoded(p), *p["detections"].values()) for p in pictures[kind]]),
        )
    elif kind == "surfaces":
        yield "surfaces", figures.surface_chart(pictures[kind])
    else:
        yield from _sweep(kind, rows)


def _method_table(rows: list[CellRecord], targets: list[str]) -> Table:
    settings = [key for key in _SWEEPS if key == "eps" or len({row[key] for row in rows} - {None}) > 1][::-1]
    cells: list[list[Entry]] = [
        [
            row.method,
            ", ".join(name + "*" * (name in row.white_box) for name in row.sources),
            *("" if row[key] is None else row[key] for key in settings),
            *row.rate_cells(),
        ]
        for row in sorted(rows, key=lambda row: row.eps)
    ]
    header = ["attack", "source", *(_SWEEPS[key].split()[0] for key in settings), *targets, *RATE_COLUMNS]
    return Table("ASR on each target", header, cells, footnote(rows))


def _sweep(key: str, rows: list[CellRecord]) -> Iterator[Part]:
    groups = _grouped(
        [row for row in rows if row[key] is not None], "name", "sources", *(k for k in _SWEEPS if k != key)
    )
    for measure, label in _MEASURES.items():
        lines = [
            figures.Line(
                alike[0].name + "".join(f" {s}" for s in alike[0].sources) + f" ε={alike[0].eps}" * (key != "eps"),
                [(row[key], row[measure], row.get(f"{measure}_interval")) for row in alike],
                index,
            )
            for index, alike in enumerate(groups.values())
        ]
        yield f"{measure}-by-{key}", figures.line_chart(lines, _SWEEPS[key], label, rate=measure == "atr")


def _sizes(dataset: OnDataset) -> Table:
    rows: list[list[Entry]] = [
        [
            name,
            Number(size["parameters"] / 1e6, ".2f"),
            Number(size["gflops"], ".1f"),
            Number(size["megabytes"], ".1f"),
            Number(size.get("map")),
            Number(size.get("map50")),
        ]
        for name, size in dataset.sizes.items()
    ]
    note = "In float32, on one square image. A model without mAP was not trained here."
    return Table("Sizes", ["model", "parameters (M)", "GFLOPs", "MB", "mAP", "mAP50"], rows, note)


def _grouped(rows: list[CellRecord], *keys: str) -> dict[tuple[Any, ...], list[CellRecord]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(tuple(row[key]) if isinstance(row[key], list) else row[key] for key in keys)].append(row)
    return groups


def _over_seeds(cells: list[CellRecord], clean: dict[str, ScoreRecord]) -> list[CellRecord]:
    """Cells that differ only in their seed become their mean."""
    merged = []
    for alike in _grouped(cells, "name", "sources", *_SWEEPS).values():
        merged.append(row := CellRecord(**alike[0]))
        if len(alike) > 1:
            maps = {name: Estimate.mean(cell.scores[name].estimate for cell in alike) for name in clean}
            asr = {name: maps[name].lost_from(score.estimate) for name, score in clean.items()}
            row.update(rate_fields(asr, [name for name in asr if name not in row.white_box]))
            row.update({key: defined(np.array([c[key] for c in alike], float).mean()) for key in list(_MEASURES)[1:]})
    return merged


def _decoded(panel: dict[str, Any]) -> Any:
    pixels: Any = cv2.imdecode(np.frombuffer(base64.b64decode(panel["image"]), np.uint8), cv2.IMREAD_COLOR)
    return cv2.resize(pixels[..., ::-1], panel["size"])
