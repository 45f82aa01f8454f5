"""Where one cell's attacked images lie, and the journal's record of each."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from advyolo.core.boxes import Array
from advyolo.core.files import file_digest, write
from advyolo.datasets import writing
from advyolo.datasets.dataset import Sample
from advyolo.datasets.framing import Framing

# An image is kept as a file of an ordinary dataset, or as its change from the clean one, in a fifth of the space.
IMAGE = "image"
CHANGE = "change"


class AttackRecord(NamedTuple):
    """What is known of one attacked image. `pixels` is a hash, and `files` has one for each form that was written."""

    pixels: str
    files: dict[str, str]
    seconds: float
    psnr: float
    ssim: float
    gradients_work: bool
    scaling: dict[str, Any] | None
    carried: int = 0  # the smaller budget that it was made with, if that was enough


def digest_of(pixels: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


@dataclass(frozen=True)
class ImageStore:
    """`forms` are those that are written."""

    folder: Path
    forms: tuple[str, ...]
    framing: Framing

    def path(self, form: str, sample: Sample) -> Path:
        return writing.image_path(self.folder, sample) if form == IMAGE else self.folder / "changes" / f"{sample.id}.z"

    def intact(self, sample: Sample, made: AttackRecord | None) -> tuple[str, ...]:
        """The forms that are still as they were written."""
        paths = {form: self.path(form, sample) for form in (made.files if made else ())}
        return tuple(
            form for form, path in paths.items() if made and path.is_file() and file_digest(path) == made.files[form]
        )

    def read(self, sample: Sample, form: str) -> Array:
        if form == IMAGE:
            return writing.read_image(self.folder, sample)
        clean = self.framing.pixels(sample)
        return clean + np.frombuffer(zlib.decompress(self.path(form, sample).read_bytes()), np.uint8).reshape(
            clean.shape
        )

    def filled(self, sample: Sample, pixels: Array, made: AttackRecord, intact: tuple[str, ...]) -> AttackRecord:
        """Write the forms that it lacks."""
        files = {form: made.files[form] for form in intact}
        for form in (form for form in self.forms if form not in intact):
            if form == IMAGE:
                writing.write_image(self.folder, sample, pixels)
            else:  # bytes wrap around, there and back
                packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
                change = pixels - self.framing.pixels(sample)
                write(self.path(form, sample), packer.compress(np.ascontiguousarray(change).data) + packer.flush())
            files[form] = file_digest(self.path(form, sample))
        return made._replace(files=files)
