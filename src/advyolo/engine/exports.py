"""Results that leave the tool as files: a row for each image, and detections as COCO results and as GeoJSON."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from advyolo.core.errors import require
from advyolo.core.files import digest, write
from advyolo.core.progress import log
from advyolo.core.tables import Entry, csv_text
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.detection_formats import CocoWriter, GeoJsonWriter
from advyolo.engine.experiment import Experiment
from advyolo.engine.store.journal import check_claim, claim
from advyolo.metrics.outcomes import OBJECT_OUTCOMES
from advyolo.metrics.rates import defined

# Each target with a variant that it has seen, and the experiment on the images of it that it saw.
Scored = Sequence[tuple[Experiment, ImageVariant, Model]]
_EXPORTED_NAME = re.compile(r"(clean|.+-[0-9a-f]{10})\.(geo)?json")  # a variant's id, as a file
_MAX_NAME = 80  # characters


def image_table(scored: Scored) -> str:
    """Give the CSV text with a row for each image, variant and target."""
    header = ["image", "cell", "change", "eps", "target", "objects", *OBJECT_OUTCOMES, "psnr", "ssim"]
    return csv_text(header, (row for entry in scored for row in _image_rows(*entry)))


def _image_rows(experiment: Experiment, variant: ImageVariant, target: Model) -> Iterator[list[Entry]]:
    """Yield the rows of one target on one variant."""
    ledger = experiment.ledger(variant)
    variant_id = experiment.id_of(variant)
    change, eps = (variant.attack.name, variant.attack.eps) if isinstance(variant, Cell) else (variant.label, None)
    score = experiment.scores([variant], [target])[0][target.name]
    for sample, counts in zip(experiment.dataset.samples, score.images, strict=True):
        record = ledger.record(sample)
        fidelity = (defined(record.psnr), defined(record.ssim)) if record else (None, None)
        objects = sum(counts) - counts[OBJECT_OUTCOMES.index("invented")]
        yield [sample.id, variant_id, change, eps, target.name, objects, *counts, *fidelity]


def check_folder(folder: Path, dataset: Dataset, run: Path | None = None) -> None:
    """Refuse a folder for detections now, before any work, if it could not be written later."""
    require(not (run and run.resolve().is_relative_to(folder.resolve())), "--detections must not be or hold --out")
    check_claim(folder, _claim_for(dataset))


def _claim_for(dataset: Dataset) -> dict[str, Any]:
    return {"command": "detections", "data": dataset.digest}


def write_detections(scored: Scored, folder: Path) -> None:
    """Write `TARGET/VARIANT.json` for each entry, and `.geojson` too where images lie on a map.

    Labels with the same ids stand beside them. What an earlier run exported here and this one does not is removed. A
    variant that was scored on only some images is left out, since it would be read as having missed the others.
    """
    if not scored:
        return
    dataset = scored[0][0].setup.dataset
    coco = CocoWriter(dataset)
    geojson = GeoJsonWriter(dataset)
    whole = [entry for entry in scored if entry[0].is_whole]
    if len(whole) < len(scored):
        log.warning("%d sets of detections cover only some images, and are not exported", len(scored) - len(whole))
    with claim(folder, _claim_for(dataset)):
        if dataset.labelled:
            write(folder / "labels.json", json.dumps(coco.labels()))
        written = set()
        for experiment, variant, target in whole:
            found = list(experiment.found(target, variant))
            contents: dict[str, Any] = {"json": coco.results(found)}
            if geojson.has_images:
                contents["geojson"] = geojson.collection(found, experiment.confidence)
            for suffix, content in contents.items():
                path = folder / _folder_name(target) / f"{experiment.id_of(variant)}.{suffix}"
                write(path, json.dumps(content))
                written.add(path)
        _remove_earlier_exports(folder, written)


def _folder_name(target: Model) -> str:
    """Make a target's name safe for a folder. If that changes it, a hash keeps it apart from others."""
    safe = re.sub(r"[^\w+-]+", "-", target.name)[:_MAX_NAME]
    return safe if safe == target.name else f"{safe}-{digest(target.name)[:6]}"


def _remove_earlier_exports(folder: Path, current: set[Path]) -> None:
    """Remove the exported files that are not `current`, and the folders that this leaves empty."""
    for path in sorted(folder.glob("*/*json")):
        is_earlier = _EXPORTED_NAME.fullmatch(path.name) and not any(map(path.samefile, current))
        if is_earlier and not path.parent.is_symlink():
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
