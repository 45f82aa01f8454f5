"""One GeoJSON file's features, as labels on images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from advyolo.core.errors import InputError
from advyolo.core.parsing import identifier, located
from advyolo.datasets.choices import Choices
from advyolo.datasets.geo.class_property import ClassProperty, Properties, bare_key
from advyolo.datasets.geo.features import Outline, outline_of, parse_crs, read_collection
from advyolo.datasets.geo.ground import Atlas, Placed, touches
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.labels import Label, polygon, scale_points

DEFAULT_CLASS = "object"
_IMAGE_KEYS = ("image", "imageid", "imagename", "imagepath", "filename")
_MAX_LEAN = 0.5  # pixels by which the sides of an upright box may lean, as rounded coordinates make them


@dataclass(frozen=True)
class Layer:
    """The features of one file: the class and the outline of each, and its image if all of them name one."""

    path: Path
    crs: Any  # as the file writes it
    coordinates: str | None  # "map" or "pixel", if the user chose
    names: list[str]
    outlines: list[Outline]
    image_names: list[str]

    def select(self, rows: Sequence[int]) -> "Layer":
        """Return a layer of only these features."""
        names = [self.names[row] for row in rows]
        return replace(self, names=names, outlines=[self.outlines[row] for row in rows], image_names=[])

    def labels_on_image(self, path: Path, notes: list[str]) -> list[Label]:
        """Return the labels on the layer's own image, and refuse the layer if all of it lies elsewhere."""
        if not self.outlines:
            return []
        images = [ImageFile.open(path)]
        atlas = Atlas(images)
        if labels := self.labels_on_images(images, atlas, notes):
            return labels[path]
        hint = "if they are pixels, say --coordinates pixel" if atlas else "the image has no geotransform"
        raise InputError(f"{self.path}: none of its features lie on {path}; {hint}")

    def labels_on_images(self, images: Sequence[ImageFile], atlas: Atlas, notes: list[str]) -> dict[Path, list[Label]]:
        """Return the labels by image, under the one reading of the coordinates that puts any feature on an image."""
        readings = {name: placed for name, placed in self._readings(images, atlas).items() if placed}
        if not readings:
            return {}
        if len(readings) > 1:
            raise InputError(
                f"{self.path}: its coordinates fit {images[0].path.name} as {' and as '.join(readings)}; "
                "choose with --coordinates map or pixel, or state the file's crs"
            )
        (placed,) = readings.values()
        placed_rows = {row for outlines in placed.values() for row, _ in outlines}
        if lost := len(self.outlines) - len(placed_rows):
            notes.append(f"{self.path}: {lost} of its features lie on no image, and are skipped")
        return {image.path: self._to_labels(outlines) for image, outlines in placed.items()}

    def _readings(self, images: Sequence[ImageFile], atlas: Atlas) -> dict[str, Placed]:
        """Place the outlines under each possible meaning of their coordinates."""
        readings = {}
        if atlas and self.coordinates != "pixel":
            readings["map coordinates"] = atlas.place(self.outlines, parse_crs(self.path, self.crs))
            if not self.crs and not atlas.is_geographic:
                readings["the image's own map coordinates"] = atlas.place(self.outlines)
        surely_on_map = self.coordinates == "map" or (self.coordinates is None and self.crs and atlas)
        if len(images) == 1 and not surely_on_map:
            readings["pixels"] = self._as_pixels(images[0])
        return readings

    def _as_pixels(self, image: ImageFile) -> Placed:
        """Place the outlines as pixels of one image, unless they are so small that they must be degrees."""
        outlines = self.outlines
        if all(sum(outline[1::2]) < 0 for outline in outlines):  # a GIS shows an image without a map below the x axis
            outlines = [scale_points(outline, 1, -1) for outline in outlines]
        inside = [(row, outline) for row, outline in enumerate(outlines) if touches(outline, image)]
        if not inside:
            return {}
        widths = [max(outline[0::2]) - min(outline[0::2]) for _, outline in inside]
        return {image: inside} if self.coordinates == "pixel" or median(widths) > 1 else {}

    def _to_labels(self, outlines: list[tuple[int, Outline]]) -> list[Label]:
        """Make one image's labels. They are oriented boxes if all have four corners, and some lean."""
        labels = [polygon(self.names[row], outline) for row, outline in outlines]
        if all(label.corners for label in labels) and any(_leans(outline) for _, outline in outlines):
            return labels
        return [label._replace(corners=None) for label in labels]


class LayerReader:
    """Reads the GeoJSON `files` of one dataset as layers."""

    def __init__(self, files: Sequence[Path], choices: Choices) -> None:
        self.choices = choices
        self._class_property = ClassProperty(files, choices.class_property)

    def read(self, path: Path, notes: list[str]) -> Layer:
        """Read one file, leaving out its empty features."""
        features, crs = read_collection(path)
        outlines = {}
        for count, feature in enumerate(features, 1):
            with located(f"{path}, feature {count}"):
                if outline := outline_of(feature):
                    outlines[count] = outline
        if empty := len(features) - len(outlines):
            notes.append(f"{path}: {empty} of its features have no geometry, and are skipped")
        rows = [features[count - 1]["properties"] for count in outlines]
        key = self._class_property.choose(path, rows)
        if rows and not key and not self.choices.class_property:
            notes.append(
                f"{path}: names no classes, so all are {DEFAULT_CLASS!r}; --class-property reads them from another"
            )
        names = []
        for count, row in zip(outlines, rows, strict=True):
            with located(f"{path}, feature {count}"):
                names.append(self._class_property.class_of(row, key) if key else DEFAULT_CLASS)
        return Layer(path, crs, self.choices.coordinates, names, list(outlines.values()), _image_names(rows))


def merge_labels(image: Path, labels_by_file: dict[Path, list[Label]], notes: list[str]) -> list[Label]:
    """Join what several files say of one image. Files that share a class must be copies, and are then read once."""
    merged: list[Label] = []
    file_of_class: dict[str | None, Path] = {}
    for file, labels in labels_by_file.items():
        names = {label.name for label in labels}
        rival = next((file_of_class[name] for name in names if name in file_of_class), None)
        if rival is None:
            file_of_class |= dict.fromkeys(names, file)
            merged += labels
        elif labels_by_file[rival] == labels:
            notes.append(f"{file}: repeats labels of {rival.name}, which are read once")
        else:
            raise InputError(f"{rival} and {file}: both could be the labels of {image.name}; choose with --labels")
    return merged


def _image_names(rows: list[Properties]) -> list[str]:
    """Return the image that each feature names, or nothing unless all do."""
    keys = list(rows[0]) if rows else []
    for key in keys:
        if bare_key(key) in _IMAGE_KEYS and all(key in row for row in rows):
            return [identifier(row[key]) for row in rows]
    return []


def _leans(corners: Outline) -> bool:
    """Tell whether any of four sides is neither level nor upright."""
    for index in (0, 2, 4, 6):
        across = abs(corners[index] - corners[index - 2])
        down = abs(corners[index + 1] - corners[index - 1])
        if min(across, down) > _MAX_LEAN:
            return True
    return False
