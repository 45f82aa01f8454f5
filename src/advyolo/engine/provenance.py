"""The account of how a cell's images were made, which an adversarial dataset holds as attack.json."""

import os
from pathlib import Path
from typing import Any

from advyolo.core.files import write_json
from advyolo.datasets import writing
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery.unread_files import PROVENANCE
from advyolo.engine.cells import Cell
from advyolo.engine.setup import Setup
from advyolo.engine.store.ledger import Ledger
from advyolo.results.summaries import Provenance

FORMAT = 1  # of an adversarial dataset


def provenance_of(cell: Cell, setup: Setup, dataset: Dataset, ledger: Ledger) -> Provenance:
    """Describe a cell whose images have been made for all of `dataset`."""
    return Provenance(
        **_settings(cell, setup),
        **ledger.totals(dataset.samples),
        complete=True,
        tiled_images=sum(map(setup.framing.is_tiled, dataset.samples)),
        skipped=[note.replace(f"{dataset.path}{os.sep}", "") for note in dataset.skipped],
    )


def mark_unfinished(folder: Path, cell: Cell, setup: Setup) -> None:
    """Say in a folder of attacked images that some are missing, so that nothing reads it as a dataset."""
    write_json(folder / PROVENANCE, {**_settings(cell, setup), "complete": False})


def finish_dataset(folder: Path, provenance: Provenance, setup: Setup) -> None:
    """Make a folder that has all its attacked images into a dataset."""
    if setup.dataset.labelled:
        writing.write_all_labels(folder, setup.dataset, setup.framing)
    write_json(folder / PROVENANCE, provenance)


def _settings(cell: Cell, setup: Setup) -> dict[str, Any]:
    """Give the fields of a `Provenance` that are known before any image is made."""
    return {
        "format": FORMAT,
        "name": cell.attack.name,
        "eps": cell.attack.eps,
        "steps": cell.attack.steps,
        "reconstruction": cell.attack.reconstruction,
        "sources": [source.name for source in cell.sources],
        "settings": setup.settings(cell),
    }
