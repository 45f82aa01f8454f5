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


def dataset_reader(data: PathLike, options: Mapping[str, Any]) -> DatasetReader:
    """Make a dataset's reader from options by name, which are the fields of `ReadingSettings`. Any may be absent."""
    choices: dict[str, Any] = {}
    for field in fields(Choices):
        value = options.get(field.name)
        if value is not None and field.name != "images":  # the reader fills that in, once it has found the folder
            choices[field.name] = str(value)
    class_map = ClassMap.parse(options.get("class_map"))
    return DatasetReader(
        data, options.get("format"), options.get("images"), options.get("bands"), class_map, choices=Choices(**choices)
    )
