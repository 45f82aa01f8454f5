"""From the options that say how a dataset is read to its reader."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from advyolo.core.classes import ClassMap
from advyolo.core.files import PathLike
from advyolo.datasets.choices import Choices
from advyolo.datasets.reading import DatasetReader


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
