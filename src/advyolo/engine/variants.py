"""Variants of the images that cost little to make again, and so are never stored.

Each is called with a framing and a sample, and gives that sample's framed pixels.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from advyolo.conditions.condition import Condition
from advyolo.core.boxes import Array
from advyolo.core.errors import require
from advyolo.core.pixels import resize
from advyolo.datasets.dataset import Sample
from advyolo.datasets.framing import Framing
from advyolo.datasets.ground_scale import metres_per_pixel
from advyolo.datasets.images.image_file import ImageFile


@dataclass(frozen=True)
class Clean:
    """The images as they are."""

    label: str = "clean"

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        """Read one image."""
        return framing.pixels(sample)


@dataclass(frozen=True)
class Conditioned:
    """The images under a condition, such as haze."""

    condition: Condition
    seed: int

    def __hash__(self) -> int:
        """Leave out a user's own condition, which may have no hash."""
        return hash((self.label, self.seed))

    @property
    def label(self) -> str:
        """The condition as `--condition` spells it."""
        return self.condition.label

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        """Apply the condition to the original pixels, so that its units are the sensor's, and then frame the result."""
        original = np.ascontiguousarray(framing.original_pixels(sample))
        rng = np.random.default_rng([self.seed, zlib.crc32(original.data)])
        gsd = None if self.condition.own is None else metres_per_pixel(sample)
        changed = self.condition(original, sample.boxes.objects, rng, gsd)
        valid = sample.image.valid(sample.image.size)
        if valid is not None:
            changed = np.where(valid[..., None], changed, original)
        return resize(changed, framing.size(sample))


@dataclass(frozen=True)
class Supplied:
    """Images that another tool attacked. `files` has each sample's id, its file and that file's hash."""

    label: str
    files: tuple[tuple[str, str, str], ...]

    @cached_property
    def _files_by_id(self) -> dict[str, tuple[Path, str]]:
        return {sample_id: (Path(path), digest) for sample_id, path, digest in self.files}

    def __call__(self, framing: Framing, sample: Sample) -> Array:
        """Read the attacked copy of one image."""
        path, digest = self._files_by_id[sample.id]
        image = ImageFile.open(path)
        require(image.digest() == digest, f"{path}: was changed while it was in use")
        return resize(image.read(), framing.size(sample))


Derived = Clean | Conditioned | Supplied
CLEAN = Clean()
