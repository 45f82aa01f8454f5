"""Detections that a model saved elsewhere, which can be scored in place of the model."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from advyolo.core.files import existing
from advyolo.datasets.result_files import dota
from advyolo.datasets.result_files.coco import CocoResults

T = TypeVar("T")
SavedResults = CocoResults | dota.DotaResults  # each has `name`, `class_names` and `boxes(dataset, reader)`


def separate_results(targets: Iterable[T]) -> tuple[list[SavedResults], list[T]]:
    """Divide targets into saved results and models.

    A `.json` file is COCO's results. DOTA's files, given one by one or as their folder, are gathered into one result.
    """
    saved: list[SavedResults] = []
    dota_files: list[Path] = []
    models = []
    for target in targets:
        if not isinstance(target, str | os.PathLike):
            models.append(target)
        elif Path(target).suffix.lower() == ".json":
            saved.append(CocoResults(existing(target)))
        elif files := dota.files_at(Path(target).expanduser()):
            dota_files += map(existing, files)
        else:
            models.append(target)
    return [*saved, *dota.group(dota_files)], models
