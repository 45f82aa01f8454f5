"""A dataset: class names, and images with their labels."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from advyolo.core.boxes import Array, Boxes, size_ranges
from advyolo.core.files import digest
from advyolo.core.progress import track
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.listing import Catalogue


@dataclass(frozen=True, slots=True)
class Sample:
    """An image with its labels in its own pixels. `id` is unique in the dataset, and safe as a file stem."""

    id: str
    image: ImageFile
    boxes: Boxes


@dataclass(frozen=True)
class Dataset:
    """One split of a dataset.

    `skipped` is what the reader left out or doubted; `spellings` are the names before the class map.

    The last three fields serve results files: the classes in the order that the format declares, every image of the
    dataset with its id if it is in this split, and the ids of COCO's annotation files.
    """

    path: Path
    format: str
    split: str
    names: tuple[str, ...]
    samples: tuple[Sample, ...]
    skipped: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    declared: tuple[str, ...] = field(default=(), repr=False)
    every_image: Mapping[Path, str | None] = field(default_factory=dict, repr=False)
    catalogues: tuple[Catalogue, ...] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labelled(self) -> bool:
        """Whether it has labels, and is not just a folder of images."""
        return self.format != "images"

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of objects in each class, difficult ones included."""
        found = Counter(label for sample in self.samples for label in sample.boxes.objects.labels.tolist())
        return {name: found[index] for index, name in enumerate(self.names)}

    @cached_property
    def image_digests(self) -> tuple[str, ...]:
        """A hash of each image's file."""
        return tuple(sample.image.digest() for sample in self.samples)

    @cached_property
    def digest(self) -> str:
        """A hash of all that the dataset contributes to a result. Runs are compared by it, so keep it stable."""
        content = hashlib.sha256(digest(self.names).encode())
        for sample, image_digest in zip(self.samples, self.image_digests, strict=True):
            content.update(repr((sample.id, image_digest, sample.image.bands, *sample.image.adjustments)).encode())
            for array in _deciding_arrays(sample.boxes):
                content.update(np.ascontiguousarray(array).tobytes())
        return content.hexdigest()

    def verify(self) -> None:
        """Decode every image, to find a damaged one now and not hours into a run."""
        with ThreadPoolExecutor(2) as pool:
            checks = pool.map(lambda sample: sample.image.verify(), self.samples)
            for _ in track(checks, "checking images", len(self)):
                pass


def _deciding_arrays(boxes: Boxes) -> list[Array]:
    """List what labels contribute to a result. Stated sizes count only where they change an object's size range."""
    arrays = [boxes.xyxy, boxes.polygons, boxes.labels, boxes.kinds]
    if boxes.pixel_area is not None:
        arrays.append(boxes.pixel_area)
    if boxes.sizes is not None and (size_ranges(boxes.sizes) != size_ranges(boxes.areas)).any():
        arrays.append(size_ranges(boxes.sizes))
    return arrays
