"""Scoring a detector that was trained to tell only objects from background, as with Ultralytics' `single_cls`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from advyolo.core.classes import ClassMap, plain, positions
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.handles import Model


class Merge(NamedTuple):
    """A class map that makes all classes one, and the note that tells the user so."""

    class_map: ClassMap
    note: str


def merge_for_single_class(
    class_map: ClassMap, datasets: Sequence[Dataset], models: Sequence[Model], device: torch.device
) -> Merge | None:
    """Merge all classes that are not dropped, if a model knows only one and that is none of the data's.

    The first of the `datasets` is the one that is scored.
    """
    names = datasets[0].names
    single = [model for model in models if model.load(device).single_class]
    unmatched = [model for model in single if (positions(model.classes(device), names) < 0).all()]
    if not unmatched:
        return None
    merged_name = names[0] if len(names) == 1 else "object"
    spellings = [name for dataset in datasets for name in (*dataset.spellings, *dataset.names)]
    spellings += [name for model in models for name in model.load(device).names]
    renamed = {plain(name): merged_name for name in spellings}
    renamed |= {old: merged_name if new else "" for old, new in class_map.pairs}
    outcome = (
        f"it is scored as {merged_name}" if len(names) == 1 else f"the data's {len(names)} classes are scored as one"
    )
    note = f"{unmatched[0].name} was trained with single_cls=True, so {outcome}"
    return Merge(ClassMap(tuple(sorted(renamed.items())), class_map.written), note)
