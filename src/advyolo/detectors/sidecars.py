"""The files beside a model that say what its own file does not: STEM.names and STEM.layout."""

from pathlib import Path
from typing import Any

from advyolo.core.errors import require
from advyolo.core.parsing import number, split_row
from advyolo.datasets.discovery import folders

# The way on for any model that neither its file nor these can describe.
OTHERWISE = "any model can be scored from your own code, as an advyolo.Function given by --target FILE.py:NAME"


def names_file(model: Path) -> Path | None:
    """Find the file that lists a model's classes."""
    return folders.find(model.parent, f"{model.stem}.names", f"{model.stem}.txt")


def layout_file(model: Path) -> Path | None:
    """Find the file that states a model's input and output."""
    return folders.find(model.parent, f"{model.stem}.layout")


def as_list(value: Any) -> list[Any]:
    """Read a value of STEM.layout that may be one item, a list, or items with commas between them."""
    return list(value) if isinstance(value, list | tuple) else split_row(str(value))


def normalisation(file: Path, stated: dict[str, Any], channels: int) -> dict[str, tuple[float, ...]]:
    """Read those of `mean` and `std` that STEM.layout states, in grey levels."""
    values = {key: tuple(map(number, as_list(given))) for key, given in stated.items() if key in ("mean", "std")}
    for key, numbers in values.items():
        require(len(numbers) in (1, channels), f"{file}: {key} needs one value, or one for each channel")
    require(min(values.get("std", [1])) > 0, f"{file}: std should be above 0")
    return values
