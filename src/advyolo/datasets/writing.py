"""Writing images and labels as an ordinary YOLO dataset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.files import write
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.formats import flags
from advyolo.datasets.framing import Framing
from advyolo.datasets.geo import georeference
from advyolo.datasets.images.image_file import ImageFile, write_png


def image_path(folder: Path, sample: Sample) -> Path:
    """Return where a sample's copy goes in `folder`: a GeoTIFF if the sample is georeferenced, and otherwise a PNG."""
    suffix = "tif" if georeference.is_georeferenced(sample.image) else "png"
    return folder / "images" / f"{sample.id}.{suffix}"


def write_image(folder: Path, sample: Sample, pixels: Array) -> dict[str, Any] | None:
    """Write a sample's copy without loss. If the sample is a raster, returns how its values were scaled to 8 bits."""
    path = image_path(folder, sample)
    if path.suffix == ".tif":
        georeference.write_like(path, pixels, sample.image)
    else:
        write_png(path, pixels)
    return sample.image.scaling()


def read_image(folder: Path, sample: Sample) -> Array:
    """Read the pixels of a sample's copy in `folder`."""
    return ImageFile.open(image_path(folder, sample)).read()


def write_all_labels(folder: Path, dataset: Dataset, framing: Framing) -> None:
    """Write the labels, the side files and the `data.yaml` of a framed copy, so that it scores as the dataset does."""
    pixel_areas = {}
    for sample in dataset.samples:
        boxes = framing.boxes(sample)
        size = framing.size(sample)
        shrinkage = math.prod(sample.image.size) / math.prod(size)
        earlier_shrinkage = 1 if sample.boxes.pixel_area is None else sample.boxes.pixel_area.item()
        pixel_areas[sample.id] = shrinkage * earlier_shrinkage
        if shrinkage != 1:
            boxes = replace(boxes, sizes=sample.boxes.original_areas)
        write_labels(folder / "labels" / f"{sample.id}.txt", boxes, size, dataset.names)
    flags.write_for_dataset(folder, pixel_areas)
    write_description(folder, dataset.names)


def write_labels(path: Path, boxes: Boxes, size: Size, names: Sequence[str]) -> None:
    """Write one image's rows, and a side file for whatever rows cannot say."""
    objects = boxes.objects
    if objects.corners is None:
        top_left, bottom_right = np.hsplit(objects.xyxy.astype(np.float64), 2)
        fractions = np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left], 1) / (*size, *size)
    else:
        fractions = (objects.corners / size).reshape(-1, 8)
    rows = []
    for label, values in zip(objects.labels, fractions, strict=True):
        coordinates = " ".join(f"{value:.12f}" for value in values)  # enough digits to read back as the same float32
        rows.append(f"{label} {coordinates}\n")
    write(path, "".join(rows))
    # The reader drops repeated rows and doubts overhanging ones, unless they have a side file.
    has_repeats = len(set(rows)) < len(rows)
    overhangs = bool(((fractions < 0) | (fractions > 1)).any())
    flags.write_for_image(path, boxes, size, names, always=has_repeats or overhangs)


def write_description(folder: Path, names: Sequence[str], train: str = "images", val: str = "images") -> None:
    """Write a dataset's `data.yaml`."""
    content = {"train": train, "val": val, "names": dict(enumerate(names))}
    write(folder / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
