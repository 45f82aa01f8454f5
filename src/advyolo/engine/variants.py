"""Versions of the images that cost little to make again, and so are never stored."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from advyolo.conditions.condition import Condition
from advyolo.core.boxes import Array
from advyolo.core.errors import require
from advyolo.core.pixels import resize
from advyolo.datasets.dataset import Sample
from advyolo.datasets.framing import Framing
from advyolo.datasets.images.image_file import ImageFile


@dataclass(frozen=True)
class Clean:
    label: str = "clean"

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        return framing.pixels(sample)


@dataclass(frozen=True)
class Conditioned:
    condition: Condition
    seed: int

    @property
    def label(self) -> str:
        return self.condition.name + f":{self.condition.level}" * (not self.condition.own)

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        clean = np.ascontiguousarray(framing.pixels(sample))
        valid = framing.valid(sample)
        changed = self.condition(
            clean, framing.boxes(sample).objects, np.random.default_rng([self.seed, zlib.crc32(clean.data)])
        )
        return changed if valid is None else np.where(valid[..., None], changed, clean)


@dataclass(frozen=True)
class Supplied:
    """Images that another tool attacked. `files` has each sample's id, its file and that file's hash."""

    label: str
    files: tuple[tuple[str, str, str], ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "_by_id", {sample: rest for sample, *rest in self.files})

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        path, digest = vars(self)["_by_id"][sample.id]
        require((image := ImageFile.open(Path(path))).digest() == digest, f"{path}: was changed while it was in use")
        return resize(image.read(), framing.size(sample))


Derived = Clean | Conditioned | Supplied
CLEAN = Clean()
