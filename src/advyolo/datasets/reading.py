"""Opening a dataset: recognise its format, pick the split, and check every label."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from advyolo.core.classes import ClassMap, positions
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike, existing
from advyolo.core.parsing import located, read_json
from advyolo.core.progress import log, track
from advyolo.datasets import download, splits
from advyolo.datasets.choices import HIGH_BYTE, STRETCH, Choices, Levels
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.discovery import folders
from advyolo.datasets.discovery.recognition import recognise
from advyolo.datasets.discovery.unread_files import PROVENANCE
from advyolo.datasets.images import rasters
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.labelling import Labelling
from advyolo.datasets.listing import Entry, Listing
from advyolo.datasets.splits import HELD_OUT, Selection

T = TypeVar("T")
_LEVEL_SAMPLES = 8
_DARK = 1 << 14  # sensors of up to 14 bits stay below this
_MOST_OUTSIDE = 10, 0.1  # boxes, and their share; published datasets have a few


@dataclass(frozen=True)
class DatasetReader:
    """Where a dataset lies and how to read it."""

    data: PathLike
    format: str | None = None
    images: PathLike | None = None
    bands: Sequence[int] | None = None
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    verify: bool = False  # decode each image as it is listed, which saves opening it again
    choices: Choices = Choices()  # noqa: RUF009 (frozen)

    def open(self, split: str | None = None, limit: int | None = None) -> Dataset:
        """One split; by default the one that models have not been trained on, or else everything."""
        found = self._list()
        return found.read(splits.for_scoring(found.path, found.listing, split), limit)

    def open_for_training(
        self, split: str | None = None, limit: int | None = None, training_limit: int | None = None
    ) -> tuple[Dataset, Dataset]:
        """Images to train on, and others to score on. Where the dataset has no such pair, a fifth is held out."""
        found = self._list()
        require(found.format != "images", f"{found.path}: has no labels to train on")
        train_set, scored = splits.for_training(found.path, found.listing, split)
        if scored.name == HELD_OUT:
            log.info("%s has no separate training and validation splits, so a fifth of it is held out", found.path)
        training = found.read(train_set, training_limit)
        return training, found.read(scored, limit, training)

    def _list(self) -> "_Found":
        path = download.nwpu() if download.is_wanted(self.data) else existing(self.data)
        if (provenance := _provenance(path)).is_file():
            with located(provenance):
                complete = read_json(provenance).get("complete", True)
            require(complete, f"{provenance.parent}: its attack did not finish; run it again")
        choices = replace(self.choices, images=None if self.images is None else existing(self.images))
        return _Found(self, path, *recognise(path, self.format, choices))


@dataclass(frozen=True)
class _Found:
    source: DatasetReader
    path: Path
    format: str
    listing: Listing

    def read(self, selection: Selection, limit: int | None, training: Dataset | None = None) -> Dataset:
        """With `training`, its classes keep their numbers."""
        require(limit is None or limit > 0, "--limit must be at least 1")
        notes = [*selection.notes, *self._remarks(selection.drawn_from)]
        require(selection.entries, f"{self.path}: has no images in split {selection.name!r}")
        every = list(zip(_identifiers(selection.entries), selection.entries, strict=True))
        chosen = _spread(every, limit or len(every))
        labelling = Labelling(self.listing.names, self.source.class_map, notes, training.names if training else ())
        samples = [self._sample(*pair, labelling, notes) for pair in track(chosen, "reading labels", len(chosen))]
        if (names := labelling.sorted()) != tuple(labelling.names):
            order = positions(labelling.names, names)
            samples = [replace(sample, boxes=sample.boxes.relabelled(order)) for sample in samples]
        if not self.source.choices.levels and any(sample.image.is_16_bit for sample in samples):
            notes.append(f"{self.path}: {self._usual_levels[1]}; --levels chooses otherwise")
        in_split = {entry.image: identifier for identifier, entry in every}
        dataset = Dataset(
            self.path,
            self.format,
            selection.name,
            names,
            tuple(samples),
            _kinds_first(notes),
            self._spellings(labelling.spellings),
            tuple(self.listing.names),
            {entry.image.absolute(): in_split.get(entry.image) for entry in self.listing.entries},
            tuple(self.listing.catalogues),
        )
        if dataset.labelled:
            self._check_boxes(dataset, labelling.outside)
        return dataset

    def _remarks(self, split: str) -> list[str]:
        remarks = [r for r in self.listing.remarks if split == "all" or r.splits is None or split in r.splits]
        for remark in remarks:
            require(not remark.fatal, remark.text)
        return [remark.text for remark in remarks]

    def _sample(self, identifier: str, entry: Entry, labelling: Labelling, notes: list[str]) -> Sample:
        source = self.source
        image = ImageFile.open(entry.image.absolute(), tuple(source.bands) if source.bands else None, source.verify)
        if image.is_raster:
            levels = source.choices.scale() or (self._usual_levels[0] if image.is_16_bit else STRETCH)
            image = image.scaled(levels)
        boxes = labelling.boxes(entry.labels(image.size, notes) if entry.labels else [], image)
        if entry.pixel_area:
            boxes = replace(boxes, pixel_area=np.array([entry.pixel_area], np.float32))
        return Sample(identifier, image, boxes)

    @cached_property
    def _usual_levels(self) -> tuple[Levels, str]:
        """How 16-bit images were most likely fed to a detector, in any split, and the note that says so."""
        brightest: list[float] = []
        entries = self.listing.entries
        for entry in [*_spread(entries, _LEVEL_SAMPLES), *entries]:
            with suppress(InputError):  # a damaged image is refused when its own turn comes
                if len(brightest) < _LEVEL_SAMPLES and (image := ImageFile.open(entry.image)).is_16_bit:
                    brightest.append(np.max(rasters.scaling(image.raster(), self.source.bands, STRETCH)["ranges"]))
        high_byte = "its 16-bit images are read by their high byte, as Ultralytics reads them"
        if max(brightest, default=0) >= _DARK:
            return HIGH_BYTE, high_byte
        if self.format == "yolo":  # which Ultralytics trains on as it is
            return HIGH_BYTE, f"{high_byte}, which leaves them dark"
        return STRETCH, "its 16-bit images are stretched, since their high byte, which Ultralytics reads, is dark"

    def _spellings(self, met: list[str]) -> tuple[str, ...]:
        """Where the class map names a class that these images lack, the other images are searched for it."""
        names = dict.fromkeys(met)
        if _provenance(self.path).is_file():  # a copy, whose classes this same map may have renamed already
            names |= dict.fromkeys(self.source.class_map.written)
        for entry in () if self.listing.names else self.listing.entries:
            if not self.source.class_map.unused(names):
                break
            with suppress(InputError):
                labels = entry.labels(ImageFile.open(entry.image).size, []) if entry.labels else []
                names |= dict.fromkeys(label.name for label in labels if label.name)
        return tuple(names)

    def _check_boxes(self, dataset: Dataset, outside: list[str]) -> None:
        where = f"the {len(dataset)} images of split {dataset.split!r}, read as {self.format}"
        count = sum(dataset.counts.values())
        require(count, f"{self.path}: found no objects in {where}" + "".join(f"; {n}" for n in dataset.skipped[:2]))
        require(
            max(sample.boxes.xyxy.max(initial=0) for sample in dataset.samples) > 2,
            f"{self.path}: the boxes in {where} look like fractions of the image, but should be in pixels",
        )
        if len(outside) >= max(_MOST_OUTSIDE[0], _MOST_OUTSIDE[1] * count) and not self.source.choices.label_size:
            raise InputError(
                f"{outside[0]}, like {len(outside) - 1} more in {where}; if the images were not resized after they "
                "were labelled, skip such boxes with --label-size image"
            )


def _provenance(path: Path) -> Path:
    return (path if path.is_dir() else path.parent) / PROVENANCE


def _spread(items: list[T], most: int) -> list[T]:
    """Evenly, since datasets are often sorted by class."""
    return items if most >= len(items) else [items[index * len(items) // most] for index in range(most)]


def _kinds_first(notes: list[str]) -> tuple[str, ...]:
    """One of each kind, and then the rest, so that a summary of the first few hides no kind."""
    firsts = {re.sub(r"[^a-z]", "", note.rpartition(": ")[2]): note for note in reversed(notes)}.values()
    return tuple(map(folders.readable, sorted(dict.fromkeys(notes), key=set(firsts).__contains__, reverse=True)))


def _identifiers(entries: list[Entry]) -> list[str]:
    """Stems, prefixed by as many folders as it takes where two collide."""
    names = [folders.readable(entry.image.stem) for entry in entries]
    for depth in range(-1, 8):
        counts = Counter(map(folders.folded, names))
        if len(counts) == len(names):
            return names
        for index, entry in enumerate(entries):
            if counts[folders.folded(names[index])] > 1:
                parts = entry.image.absolute().parts[1:]
                prefix = parts[max(0, len(parts) - depth - 3) : -1] if depth < 7 else (str(index),)
                names[index] = folders.readable("_".join((*prefix, entry.image.stem))).replace(" ", "-").lstrip(".")
    return names
