"""Opening a dataset: recognise its format, pick the split, and check every label."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
_BRIGHTNESS_SAMPLES = 8
_DARK_BELOW = 1 << 14  # sensors of up to 14 bits stay below this
# Published datasets have a few boxes outside their images. This many, and this share, suggest resized images.
_SUSPECT_OUTSIDE_COUNT = 10
_SUSPECT_OUTSIDE_SHARE = 0.1
_MAX_FOLDERS_IN_ID = 8


@dataclass(frozen=True)
class DatasetReader:
    """Where a dataset lies and how to read it.

    Opening it reads the labels and each image's header. With `verify` it also decodes each image, to find damage.
    """

    data: PathLike
    format: str | None = None
    images: PathLike | None = None
    bands: Sequence[int] | None = None
    class_map: ClassMap = field(default_factory=ClassMap)
    verify: bool = False
    choices: Choices = field(default_factory=Choices)

    def open(self, split: str | None = None, limit: int | None = None) -> Dataset:
        """Read one split: by default the one that models have not been trained on, or else everything."""
        listed = self._list()
        return listed.read(splits.for_scoring(listed.path, listed.listing, split), limit)

    def open_for_training(
        self, split: str | None = None, limit: int | None = None, training_limit: int | None = None
    ) -> tuple[Dataset, Dataset]:
        """Read images to train on, and others to score on. Where the dataset has no such pair, a fifth is held out."""
        listed = self._list()
        require(listed.format != "images", f"{listed.path}: has no labels to train on")
        to_train_on, to_score_on = splits.for_training(listed.path, listed.listing, split)
        if to_score_on.name == HELD_OUT:
            log.info("%s has no separate training and validation splits, so a fifth of it is held out", listed.path)
        train_set = listed.read(to_train_on, training_limit)
        return train_set, listed.read(to_score_on, limit, fixed_classes=train_set.names)

    def _list(self) -> "_ListedDataset":
        """Find the dataset's format and files. An adversarial copy that was left unfinished is refused."""
        path = download.nwpu() if download.is_wanted(self.data) else existing(self.data)
        provenance = _provenance_file(path)
        if provenance.is_file():
            with located(provenance):
                complete = read_json(provenance).get("complete", True)
            require(complete, f"{provenance.parent}: its attack did not finish; run it again")
        images = None if self.images is None else existing(self.images)
        format, listing = recognise(path, self.format, replace(self.choices, images=images))
        return _ListedDataset(self, path, format, listing)


@dataclass(frozen=True)
class _ListedDataset:
    """A dataset whose files are known, and from which any selection of images can be read."""

    reader: DatasetReader
    path: Path
    format: str
    listing: Listing

    def read(self, selection: Selection, limit: int | None, fixed_classes: Sequence[str] = ()) -> Dataset:
        """Read the selected images, or `limit` of them. The `fixed_classes` keep their numbers."""
        require(limit is None or limit > 0, "--limit must be at least 1")
        notes = [*selection.notes, *self._remarks_on(selection)]
        require(selection.entries, f"{self.path}: has no images in split {selection.name!r}")
        images = [entry.image for entry in selection.entries]
        ids = dict(zip(images, _unique_ids(images), strict=True))
        chosen = _spread(selection.entries, limit or len(images))
        labelling = Labelling(self.listing.names, self.reader.class_map, notes, fixed_classes)
        samples = []
        for entry in track(chosen, "reading labels", len(chosen)):
            samples.append(self._read_sample(ids[entry.image], entry, labelling, notes))
        names = labelling.sorted_names()
        if names != tuple(labelling.names):
            new_numbers = positions(labelling.names, names)
            samples = [replace(sample, boxes=sample.boxes.relabelled(new_numbers)) for sample in samples]
        if not self.reader.choices.levels and any(sample.image.is_16_bit for sample in samples):
            _, explanation = self._default_levels
            notes.append(f"{self.path}: {explanation}; --levels chooses otherwise")
        dataset = Dataset(
            path=self.path,
            format=self.format,
            split=selection.name,
            names=names,
            samples=tuple(samples),
            skipped=_one_of_each_kind_first(notes),
            spellings=self._spellings(labelling.spellings),
            declared=tuple(self.listing.names),
            every_image={absolute: ids.get(image) for image, absolute in self._absolute_paths.items()},
            catalogues=tuple(self.listing.catalogues),
        )
        if dataset.labelled:
            self._check_boxes(dataset, labelling.outside)
        return dataset

    @cached_property
    def _absolute_paths(self) -> dict[Path, Path]:
        """The absolute path of every image, by the path under which it is listed."""
        return {entry.image: entry.image.absolute() for entry in self.listing.entries}

    def _remarks_on(self, selection: Selection) -> list[str]:
        """Return the format's remarks that concern the selection, and raise the first that is fatal."""
        texts = []
        drawn_from = set(selection.drawn_from)
        for remark in self.listing.remarks:
            if remark.splits is None or "all" in drawn_from or drawn_from.intersection(remark.splits):
                require(not remark.fatal, remark.text)
                texts.append(remark.text)
        return texts

    def _read_sample(self, sample_id: str, entry: Entry, labelling: Labelling, notes: list[str]) -> Sample:
        """Read one image's header and labels."""
        bands = tuple(self.reader.bands) if self.reader.bands else None
        image = ImageFile.open(self._absolute_paths[entry.image], bands, self.reader.verify)
        if image.is_raster:
            image = image.scaled(self._levels_for(image))
        boxes = labelling.boxes(entry.labels(image.size, notes), image)
        if entry.pixel_area:
            boxes = replace(boxes, pixel_area=np.array([entry.pixel_area], np.float32))
        return Sample(sample_id, image, boxes)

    def _levels_for(self, image: ImageFile) -> Levels:
        """Choose how a raster's values become 8 bits."""
        if chosen := self.reader.choices.parsed_levels():
            return chosen
        if not image.is_16_bit:
            return STRETCH
        levels, _ = self._default_levels
        return levels

    @cached_property
    def _default_levels(self) -> tuple[Levels, str]:
        """How the dataset's 16-bit images were most likely fed to a detector, and a sentence that says so."""
        by_high_byte = "its 16-bit images are read by their high byte, as Ultralytics reads them"
        if self._brightness() >= _DARK_BELOW:
            return HIGH_BYTE, by_high_byte
        if self.format == "yolo":  # Ultralytics trains on such a folder as it is
            return HIGH_BYTE, f"{by_high_byte}, which leaves them dark"
        return STRETCH, "its 16-bit images are stretched, since their high byte, which Ultralytics reads, is dark"

    def _brightness(self) -> float:
        """Return the highest 98th percentile among a few 16-bit images. They come from all splits, so those agree."""
        percentiles: list[float] = []
        entries = self.listing.entries
        for entry in [*_spread(entries, _BRIGHTNESS_SAMPLES), *entries]:
            if len(percentiles) == _BRIGHTNESS_SAMPLES:
                break
            with suppress(InputError):  # a damaged image is refused when its own turn comes
                image = ImageFile.open(entry.image)
                if image.is_16_bit:
                    percentiles.append(np.max(rasters.scaling(image.raster(), self.reader.bands, STRETCH)["ranges"]))
        return max(percentiles, default=0)

    def _spellings(self, met: list[str]) -> tuple[str, ...]:
        """Return the class names that the class map may rename: those met, and any that only other images hold."""
        class_map = self.reader.class_map
        names = dict.fromkeys(met)
        if _provenance_file(self.path).is_file():  # a copy, whose classes this same map may have renamed already
            names |= dict.fromkeys(class_map.written)
        if self.listing.names:  # the format declares them all
            return tuple(names)
        for entry in self.listing.entries:
            if not class_map.unused(names):
                break
            with suppress(InputError):
                labels = entry.labels(ImageFile.open(entry.image).size, [])
                names |= dict.fromkeys(label.name for label in labels if label.name)
        return tuple(names)

    def _check_boxes(self, dataset: Dataset, outside: list[str]) -> None:
        """Refuse labels that parse but cannot be right: none at all, fractions for pixels, or many off the images."""
        where = f"the {len(dataset)} images of split {dataset.split!r}, read as {self.format}"
        if not any(len(sample.boxes.objects) for sample in dataset.samples):
            raise InputError("; ".join([f"{self.path}: found no objects in {where}", *dataset.skipped[:2]]))
        require(
            any(sample.boxes.xyxy.max(initial=0) > 2 for sample in dataset.samples),
            f"{self.path}: the boxes in {where} look like fractions of the image, but should be in pixels",
        )
        if self.reader.choices.label_size or len(outside) < _SUSPECT_OUTSIDE_COUNT:
            return
        require(
            len(outside) < _SUSPECT_OUTSIDE_SHARE * sum(dataset.counts.values()),
            f"{outside[0]}, like {len(outside) - 1} more in {where}; if the images were not resized after they "
            "were labelled, skip such boxes with --label-size image",
        )


def _provenance_file(path: Path) -> Path:
    """Return where the record of an attack lies, if the dataset at `path` is an adversarial copy."""
    return (path if path.is_dir() else path.parent) / PROVENANCE


def _spread(items: list[T], count: int) -> list[T]:
    """Take up to `count` items at even steps, since datasets are often sorted by class."""
    if count >= len(items):
        return items
    return [items[index * len(items) // count] for index in range(count)]


def _one_of_each_kind_first(notes: list[str]) -> tuple[str, ...]:
    """Drop repeated notes, and move the first of each kind to the front, so that a short summary shows every kind."""
    first_of_kind: dict[str, str] = {}
    others = []
    for note in dict.fromkeys(notes):
        wording = re.sub(r"[^a-z]", "", note.rpartition(": ")[2])  # without the file's name and any numbers
        if wording in first_of_kind:
            others.append(note)
        else:
            first_of_kind[wording] = note
    return tuple(map(folders.readable, [*first_of_kind.values(), *others]))


def _unique_ids(images: list[Path]) -> list[str]:
    """Name each image by its stem. Where stems collide, add ever more of their folders, and at last their number."""
    ids = [folders.readable(image.stem) for image in images]
    for folder_count in range(1, _MAX_FOLDERS_IN_ID + 2):
        counts = Counter(map(folders.folded, ids))
        if len(counts) == len(ids):
            break
        for index, image in enumerate(images):
            if counts[folders.folded(ids[index])] > 1:
                parents = image.absolute().parts[1:-1]
                prefix = parents[-folder_count:] if folder_count <= _MAX_FOLDERS_IN_ID else (str(index),)
                ids[index] = folders.readable("_".join((*prefix, image.stem))).replace(" ", "-").lstrip(".")
    return ids
