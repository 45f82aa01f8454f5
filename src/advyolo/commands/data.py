"""`advyolo data`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from advyolo.commands.calling import command
from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT, Array, Boxes
from advyolo.core.errors import require
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.framing import Framing
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.keywords import dataset_reader
from advyolo.results.summaries import DataSummary
from advyolo.settings.data import DataSettings
from advyolo.settings.groups import ReadingSettings

_PREVIEWS = 6
_PREVIEW_SIDE = 1600
_MAX_NAMED_BOXES = 100  # more names would bury a dense scene
_COLOURS = {OBJECT: (0, 255, 80), DIFFICULT: (255, 200, 0), CROWD: (255, 60, 200)}


@command(DataSettings)
def data(settings: DataSettings) -> DataSummary:
    """Say what is read from a dataset, and what is skipped and why. `draw` is a new folder for a few previews."""
    reader = replace(dataset_reader(settings.data, settings.keywords(ReadingSettings)), verify=True)
    dataset = reader.open(settings.split or "all", settings.limit)
    reader.class_map.check_used(dataset.spellings)
    kinds = Counter(kind for sample in dataset.samples for kind in sample.boxes.kinds.tolist())
    return DataSummary(
        format=dataset.format,
        split=dataset.split,
        images=len(dataset),
        boxes=sum(dataset.counts.values()),
        classes=dataset.counts,
        difficult=kinds[DIFFICULT],
        ignored_regions=kinds[CROWD],
        empty_images=sum(not len(sample.boxes.objects) for sample in dataset.samples),
        oriented=any(sample.boxes.corners is not None for sample in dataset.samples),
        skipped=list(dataset.skipped),
        drawn=_write_previews(dataset, Path(settings.draw)) if settings.draw else [],
    )


def _write_previews(dataset: Dataset, folder: Path) -> list[str]:
    """Write a few evenly spread images with their labels drawn into a new folder, and list the files."""
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_free, f"{folder}: is not a new or empty folder")
    framing = Framing(_PREVIEW_SIDE)
    step = math.ceil(len(dataset) / _PREVIEWS)
    written = []
    for sample in dataset.samples[::step]:
        path = folder / f"{sample.id}.png"
        write_png(path, _with_labels(framing.pixels(sample), framing.boxes(sample), dataset.names))
        written.append(str(path))
    return written


def _with_labels(pixels: Array, boxes: Boxes, names: Sequence[str]) -> Array:
    """Draw boxes and their class names on a copy of an image."""
    drawn = np.array(pixels, order="C")
    outlines = boxes.polygons.round().astype(np.int32)
    for outline, label, kind in zip(outlines, boxes.labels, boxes.kinds, strict=True):
        cv2.polylines(drawn, [outline], True, _COLOURS[kind], 1, cv2.LINE_AA)
        if len(boxes) <= _MAX_NAMED_BOXES:
            name = "ignored" if kind == CROWD else names[label]
            left, top = outline.min(0).tolist()
            cv2.putText(drawn, name, (left, top - 3), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _COLOURS[kind])
    return drawn
