"""`advyolo data`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from advyolo.commands.calling import command
from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT
from advyolo.core.errors import require
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.framing import Framing
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.keywords import dataset_reader
from advyolo.results.summaries import DataSummary
from advyolo.settings.data import DataSettings
from advyolo.settings.groups import ReadingSettings

_DRAWN = 6
_DRAWN_SIDE = 1600
_COLOURS = {OBJECT: (0, 255, 80), DIFFICULT: (255, 200, 0), CROWD: (255, 60, 200)}


@command(DataSettings)
def data(settings: DataSettings) -> DataSummary:
    """Say what is read from a dataset, and what is skipped and why. `draw` is a new folder for a few previews."""
    source = replace(dataset_reader(settings.data, settings.keywords(ReadingSettings)), verify=True)
    dataset = source.open(settings.split or "all", settings.limit)
    source.class_map.check_used(dataset.spellings)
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
        drawn=_draw(dataset, Path(settings.draw)) if settings.draw else [],
    )


def _draw(dataset: Dataset, folder: Path) -> list[str]:
    framing = Framing(_DRAWN_SIDE)
    samples = dataset.samples[:: -(-len(dataset) // _DRAWN)]
    paths = [folder / f"{sample.id}.png" for sample in samples]
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder}: is not a new or empty folder",
    )
    for sample, path in zip(samples, paths, strict=True):
        pixels = np.ascontiguousarray(framing.pixels(sample))
        boxes = framing.boxes(sample)
        for points, label, kind in zip(boxes.polygons.round().astype(np.int32), boxes.labels, boxes.kinds, strict=True):
            cv2.polylines(pixels, [points], True, _COLOURS[kind], 1, cv2.LINE_AA)
            if len(boxes) <= 100:  # names would bury a dense scene
                name = "ignored" if kind == CROWD else dataset.names[label]
                cv2.putText(
                    pixels, name, (points.min(0) - (0, 3)).tolist(), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _COLOURS[kind]
                )
        write_png(path, pixels)
    return [str(path) for path in paths]
