"""The keys of everything that an experiment computes, and plain data that is cached under them."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from advyolo.core.keys import Key, library_versions
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.setup import Setup
from advyolo.engine.store.journal import Journal
from advyolo.engine.variants import CLEAN

_ONNX_LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "onnx2fx")
_FOLDER_LIBRARIES = ("transformers", "timm", "openvino")
_MAX_LABEL = 80  # characters in a file's name


@dataclass(frozen=True)
class Cache:
    """A journal as seen for one dataset, framing and hardware, which are part of every key.

    `run` tells this run from all others, so that what a user's own code computed is never taken from an earlier one.
    """

    journal: Journal
    setup: Setup
    confidence: float
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def key(self, *parts: Any) -> Key:
        """Give the key of a result that these parts decide."""
        setup = self.setup
        return Key.of(setup.dataset.digest, setup.framing, setup.workers.hardware, parts, once=self.run)

    def target_key(self, target: Model) -> Key:
        """Give the key under which a target's detections are kept."""
        return self.key(_identity(target))

    def variant_key(self, variant: ImageVariant) -> Key:
        """Give the key of all that decides a variant's pixels."""
        if not isinstance(variant, Cell):
            return self.key(variant)
        sources = [(_identity(source), self.setup.workers.precision) for source in variant.sources]
        labeller = self.labeller(variant)
        labels = (_identity(labeller), self.confidence) if labeller else None
        return self.key(variant.attack, sources, variant.seed, variant.region, labels)

    def variant_id(self, variant: ImageVariant) -> str:
        """Name a variant in a way that is safe for files, and tells it from every other."""
        label = f"{variant.attack.name}-eps{variant.attack.eps}" if isinstance(variant, Cell) else variant.label
        name = re.sub(r"[^\w.-]+", "-", label)[:_MAX_LABEL]
        return name if variant == CLEAN else f"{name}-{self.variant_key(variant)[:10]}"

    def labeller(self, variant: ImageVariant) -> Model | None:
        """Give the model whose detections an attack takes as the objects, if it needs some and the data has none."""
        if self.setup.dataset.labelled or not isinstance(variant, Cell):
            return None
        if variant.sources:
            return variant.sources[0]
        return self.setup.targets[0] if variant.region and self.setup.targets else None

    def cached(self, compute: Callable[[], Any], key: Key, item: str = "") -> Any:
        """Give plain data from the journal, computing it only the first time."""
        text: bytes | str | None = self.journal.get(key, item)
        if text is None:
            text = json.dumps(compute())
            self.journal.put(key, item, text)
        return json.loads(text)


def _identity(model: Model) -> list[object]:
    """Give all about a model that decides a result, with the versions of the extras that its kind of file needs."""
    libraries: tuple[str, ...] = ()
    if isinstance(model.origin, Path) and model.origin.is_dir():
        libraries = _FOLDER_LIBRARIES
    elif isinstance(model.origin, Path) and model.origin.suffix.lower() == ".onnx":
        libraries = _ONNX_LIBRARIES
    return [*model.identity, library_versions(*libraries)]
