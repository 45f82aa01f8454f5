"""Results that leave the tool: a row for each image, and detections as COCO results and as GeoJSON."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import ANY_CLASS, OBJECT, Boxes
from advyolo.core.classes import positions
from advyolo.core.errors import require
from advyolo.core.files import digest, write
from advyolo.core.progress import log
from advyolo.core.tables import Entry, csv_text
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.geo import georeference
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.store.journal import check_claim, claim
from advyolo.metrics.outcomes import OBJECT_OUTCOMES
from advyolo.metrics.rates import defined

Scored = Sequence[tuple[ImageVariant, Sequence[Model]]]  # each version of the images, with the targets that saw it


def check_folder(folder: Path, dataset: Dataset, run: Path | None = None) -> None:
    """Before any work."""
    require(not (run and run.resolve().is_relative_to(folder.resolve())), "--detections must not be or hold --out")
    check_claim(folder, _claimed(dataset))


def _claimed(dataset: Dataset) -> dict[str, Any]:
    return {"command": "detections", "data": dataset.digest}


def image_table(experiment: Experiment, scored: Scored) -> str:
    def rows() -> Iterator[list[Entry]]:
        for version, targets in scored:
            ledger = experiment.ledger(version)
            name = experiment.id_of(version)
            what = (version.attack.name, version.attack.eps) if isinstance(version, Cell) else (version.label, None)
            for target, score in experiment.scores([version], targets)[0].items():
                for sample, counts in zip(experiment.dataset.samples, score.images, strict=True):
                    quality = (
                        (defined(made.psnr), defined(made.ssim)) if (made := ledger.made(sample)) else (None, None)
                    )
                    yield [sample.id, name, *what, target, sum(counts[:-1]), *counts, *quality]

    return csv_text(["image", "cell", "change", "eps", "target", "objects", *OBJECT_OUTCOMES, "psnr", "ssim"], rows())


def write_detections(experiment: Experiment, scored: Scored, folder: Path) -> None:
    """`TARGET/CELL.json` for each, beside the labels with the same ids, and `.geojson` where images lie on a map."""
    dataset = experiment.dataset
    images, classes = _identifiers(dataset)
    grids = {s.id: grid for s in dataset.samples if (grid := georeference.map_grid(s.image)) and grid[0]}
    if unplaced := [s.id for s in dataset.samples if s.id not in grids and georeference.is_georeferenced(s.image)]:
        log.warning(
            "%d images, such as %s, lack a geotransform or a CRS, so get no GeoJSON", len(unplaced), unplaced[0]
        )
    with claim(folder, _claimed(dataset)):
        if dataset.labelled:
            write(folder / "labels.json", json.dumps(_labels(dataset, images, classes)))
        for version, target in ((version, target) for version, targets in scored for target in targets):
            safe = re.sub(r"[^\w+-]+", "-", target.name)[:80]
            stem = folder / (safe + f"-{digest(target.name)[:6]}" * (safe != target.name)) / experiment.id_of(version)
            rows = list[Any]()
            features = list[Any]()
            for sample, found in zip(dataset.samples, experiment.found(target, version), strict=True):
                rows += _rows(found, images[sample.id], classes, dataset.names)
                if sample.id in grids:
                    features += _features(
                        found[found.scores >= experiment.confidence], sample, grids[sample.id], dataset
                    )
            write(Path(f"{stem}.json"), json.dumps(rows))
            if grids:
                write(Path(f"{stem}.geojson"), json.dumps({"type": "FeatureCollection", "features": features}))


def _identifiers(dataset: Dataset) -> tuple[dict[str, Any], list[Any]]:
    """Those of its COCO annotations where they cover it; otherwise the images' stems, and classes from 1."""
    for catalogue in sorted(dataset.catalogues, key=lambda each: dataset.split not in each.splits):
        by_path = {path.absolute(): key for key, path in catalogue.images.items()}
        keys = list(catalogue.categories)
        classes = positions(dataset.names, list(catalogue.categories.values()))
        if (classes >= 0).all() and all(sample.image.path in by_path for sample in dataset.samples):
            images = _as_numbers([by_path[sample.image.path] for sample in dataset.samples])
            return dict(zip((s.id for s in dataset.samples), images, strict=True)), _as_numbers(
                [keys[at] for at in classes]
            )
    stems = [sample.id for sample in dataset.samples]
    return dict(zip(stems, _as_numbers(stems), strict=True)), list(range(1, len(dataset.names) + 1))


def _as_numbers(keys: list[str]) -> list[Any]:
    are_numbers = all(map(str.isdecimal, keys)) and len(set(map(int, keys))) == len(keys)
    return list(map(int, keys)) if are_numbers else keys


def _rows(boxes: Boxes, image: Any, classes: Sequence[Any], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    xywh = np.hstack([boxes.xyxy[:, :2], boxes.sides]).astype(float).round(3).tolist()
    for at, label in enumerate(boxes.labels.tolist()):
        row = {"image_id": image, "category_id": classes[label], "category_name": names[label], "bbox": xywh[at]}
        outline = {} if boxes.corners is None else {"poly": boxes.corners[at].ravel().astype(float).round(3).tolist()}
        yield row | {"score": float(boxes.scores[at])} | outline


def _labels(dataset: Dataset, images: Mapping[str, Any], classes: Sequence[Any]) -> dict[str, Any]:
    """COCO has no difficult objects, so they become crowds; nor regions that cover every class, which are left out."""
    rows = []
    for sample in dataset.samples:
        boxes = sample.boxes[sample.boxes.labels != ANY_CLASS]
        about = zip(
            _rows(boxes, images[sample.id], classes, dataset.names), boxes.original_areas, boxes.kinds, strict=True
        )
        rows += [row | {"area": float(area), "iscrowd": int(kind != OBJECT)} for row, area, kind in about]
    return {
        "info": {},
        "images": [
            {"id": images[s.id], "file_name": s.image.path.name, "width": s.image.size[0], "height": s.image.size[1]}
            for s in dataset.samples
        ],
        "categories": [{"id": key, "name": name} for key, name in zip(classes, dataset.names, strict=True)],
        "annotations": [{"id": at} | {k: v for k, v in row.items() if k != "score"} for at, row in enumerate(rows, 1)],
    }


def _features(found: Boxes, sample: Sample, grid: Any, dataset: Dataset) -> Iterator[dict[str, Any]]:
    """In longitude and latitude, with rings anticlockwise, as RFC 7946 has them."""
    from rasterio import warp

    crs, affine = grid
    points = found.polygons.reshape(-1, 2).astype(float) @ affine[:2, :2].T + affine[:2, 2]
    rings = np.transpose(warp.transform(crs, "OGC:CRS84", *points.T)).reshape(-1, 4, 2) if len(found) else ()
    for ring, label, score in zip(rings, found.labels.tolist(), found.scores.tolist(), strict=True):
        order = [0, 1, 2, 3, 0] if np.linalg.det(ring[1:3] - ring[0]) > 0 else [0, 3, 2, 1, 0]
        yield {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring[order].round(9).tolist()]},
            "properties": {"class": dataset.names[label], "score": round(score, 4), "image": sample.id},
        }
