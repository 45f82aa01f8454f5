"""The keyword arguments that say how a dataset is read."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypedDict

from advyolo.core.classes import ClassMap, ClassMapLike
from advyolo.core.files import PathLike
from advyolo.datasets.choices import Choices
from advyolo.datasets.reading import DatasetReader


class DataOptions(TypedDict, total=False):
    split: str | None
    limit: int | None
    format: str | None
    images: PathLike | None
    bands: Sequence[int] | None
    class_map: ClassMapLike
    labels: PathLike | None
    label_size: str | None
    missing_labels: str | None
    voc_origin: int | None
    coordinates: str | None
    class_property: str | None
    levels: str | Sequence[float] | None


def dataset_reader(data: PathLike, options: DataOptions) -> DatasetReader:
    class_map = ClassMap.parse(options.get("class_map"))
    given: Mapping[str, Any] = options
    names = (field.name for field in fields(Choices) if field.name != "images")
    texts: dict[str, Any] = {name: str(given[name]) for name in names if given.get(name) is not None}
    format = options.get("format")
    images = options.get("images")
    bands = options.get("bands")
    return DatasetReader(data, format, images, bands, class_map, choices=Choices(**texts))
