"""What a format's reader returns: images, each with its splits and a way to read its labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.datasets.labels import Label

Splits = tuple[str, ...]
# Labels are read only for the images that are used. A reader takes the image's size, and a list to add notes to.
ImageLabelReader = Callable[[Size, list[str]], list[Label]]
LabelFileReader = Callable[[Path, Size, list[str]], list[Label]]


@dataclass(frozen=True, slots=True)
class Entry:
    """One image of a dataset. Without `read_labels` it holds no objects.

    `annotation_file` is set where one file labels many images. In a shrunk copy of a dataset, `pixel_area` is how many
    pixels of the original image one pixel covers.
    """

    image: Path
    read_labels: ImageLabelReader | None = None
    splits: Splits = ()
    annotation_file: Path | None = None
    pixel_area: float | None = None

    def labels(self, size: Size, notes: list[str]) -> list[Label]:
        """Read the image's labels, given its size. Anything that is skipped or doubted is added to `notes`."""
        return self.read_labels(size, notes) if self.read_labels else []


class Remark(NamedTuple):
    """What was skipped or doubted in some splits, or with None in all. One that is `fatal` refuses those splits."""

    text: str
    splits: Splits | None = None
    fatal: bool = False


class Catalogue(NamedTuple):
    """The ids that a COCO annotation file gives to images and classes. `splits` includes the file's own stem."""

    path: Path
    splits: Splits
    images: dict[str, Path]
    categories: dict[str, str]


@dataclass
class Listing:
    """All that a format found in a dataset, before a split is chosen."""

    names: Sequence[str] = ()  # the classes that the format declares; labels may name more
    entries: list[Entry] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    subsets: dict[str, set[Path]] = field(default_factory=dict)  # the images of lists such as test_inshore
    files: set[Path] = field(default_factory=set)  # the label files and lists that are accounted for
    orphans: list[Path] = field(default_factory=list)  # label files without an image
    unlabelled: set[Path] = field(default_factory=set)  # images without labels, each named in a remark
    catalogues: list[Catalogue] = field(default_factory=list)
    format_is_certain: bool = False  # if so, labels in other formats beside these are no reason to ask

    def note(self, text: str, splits: Splits | None = None) -> None:
        """Tell the user something whenever one of these splits, or with None any split, is read."""
        self.remarks.append(Remark(text, splits))

    def refuse(self, text: str, splits: Splits | None = None) -> None:
        """Fail with this message if one of these splits, or with None any split, is read."""
        self.remarks.append(Remark(text, splits, fatal=True))

    def add_orphan(self, label_file: Path, splits: Splits) -> None:
        """Record a label file that has no image."""
        self.orphans.append(label_file)
        self.note(f"{label_file}: has no image", splits)

    def add_unlabelled(self, image: Path, splits: Splits, treatment: str, why: str = "has no label file") -> None:
        """Record an image without labels. With the `treatment` "empty" it is kept, and with "skip" left out."""
        self.unlabelled.add(image)
        if treatment == "empty":
            self.entries.append(Entry(image, None, splits))
            self.note(f"{image}: {why}, so it counts as holding no objects", splits)
        else:
            self.note(f"{image}: {why}, so it is skipped", splits)

    def merge_repeats(self) -> None:
        """Keep one entry for an image that several annotation files hold, and put it in all their splits."""
        by_image = defaultdict(list)
        for entry in self.entries:
            by_image[entry.image].append(entry)
        self.entries = [repeats[0] if len(repeats) == 1 else _merged(repeats) for repeats in by_image.values()]


def as_splits(split: str | None) -> Splits:
    """Wrap a split, or the lack of one, as a tuple of splits."""
    return (split,) if split else ()


def _merged(entries: list[Entry]) -> Entry:
    splits = tuple(dict.fromkeys(split for entry in entries for split in entry.splits))
    return replace(entries[0], read_labels=partial(_agreed_labels, entries), splits=splits)


def _agreed_labels(entries: list[Entry], size: Size, notes: list[str]) -> list[Label]:
    """Read one image's labels from several annotation files, and refuse them if the files disagree."""
    first, *others = entries
    labels = first.labels(size, notes)
    for other in others:
        both = f"{first.annotation_file} and {other.annotation_file}"
        if Counter(other.labels(size, notes)) != Counter(labels):
            raise InputError(
                f"{both}: label {first.image} differently; give one of them as the data, or choose with --labels"
            )
        if other.splits == first.splits:
            notes.append(f"{both}: hold the same images, which are read once")
    return labels
