"""The files beside a model that decide its results."""

from pathlib import Path

from advyolo.datasets.discovery import folders


def names_file(model: Path) -> Path | None:
    return folders.find(model.parent, f"{model.stem}.names", f"{model.stem}.txt")


def layout_file(model: Path) -> Path | None:
    return folders.find(model.parent, f"{model.stem}.layout")
