"""Writing images and labels as an ordinary YOLO dataset."""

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
    """A GeoTIFF for a georeferenced input, and otherwise a PNG."""
    return folder / "images" / f"{sample.id}.{'tif' if georeference.is_georeferenced(sample.image) else 'png'}"


def write_image(folder: Path, sample: Sample, pixels: Array) -> dict[str, Any] | None:
    """Returns how a raster's values were scaled to 8 bits."""
    path = image_path(folder, sample)
    if path.suffix == ".tif":
        georeference.write_like(path, pixels, sample.image)
    else:
        write_png(path, pixels)
    return sample.image.scaling()


def read_image(folder: Path, sample: Sample) -> Array:
    return ImageFile.open(image_path(folder, sample)).read()


def write_all_labels(folder: Path, dataset: Dataset, framing: Framing) -> None:
    """With all that it takes for the copy to score as the dataset does."""
    pixel_areas = {}
    for sample in dataset.samples:
        boxes = framing.boxes(sample)
        size = framing.size(sample)
        own = sample.boxes.pixel_area
        shrinking = sample.image.size[0] * sample.image.size[1] / (size[0] * size[1])
        pixel_areas[sample.id] = shrinking * (1 if own is None else own.item())
        if shrinking != 1:
            boxes = replace(boxes, sizes=sample.boxes.original_areas)
        write_labels(folder / "labels" / f"{sample.id}.txt", boxes, size, dataset.names)
    flags.write_images(folder, pixel_areas)
    write_description(folder, dataset.names)


def write_labels(path: Path, boxes: Boxes, size: Size, names: Sequence[str]) -> None:
    objects = boxes.objects
    if objects.corners is None:
        least, most = np.hsplit(objects.xyxy.astype(np.float64), 2)
        values = np.concatenate([(least + most) / 2, most - least], 1) / (size * 2)
    else:
        values = (objects.corners / size).reshape(-1, 8)
    # So many digits that each coordinate reads back as the same float32.
    rows = [
        " ".join([str(label), *(f"{v:.12f}" for v in row)]) for label, row in zip(objects.labels, values, strict=True)
    ]
    write(path, "".join(f"{row}\n" for row in rows))
    unusual = len(set(rows)) < len(rows) or bool(np.abs(values - 0.5).max(initial=0) > 0.5)
    flags.write_rows(path, boxes, size, names, unusual)


def write_description(folder: Path, names: Sequence[str], train: str = "images", val: str = "images") -> None:
    content = {"train": train, "val": val, "names": dict(enumerate(names))}
    write(folder / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
