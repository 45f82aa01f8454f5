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

# The two forms of an attacked image: a file of an ordinary dataset, or its change from the clean one, in a fifth of
# the space.
IMAGE = "image"
CHANGE = "change"


class AttackRecord(NamedTuple):
    """What is known of one attacked image."""

    digest: str  # a hash of its pixels
    files: dict[str, str]  # a hash of the file of each form that was written
    seconds: float
    psnr: float
    ssim: float
    largest_change: int
    gradients_work: bool
    scaling: dict[str, Any] | None  # how a raster's values became 8 bits
    carried_from: int = 0  # the smaller budget that it was made within, if that was enough


def digest_of(pixels: Array) -> str:
    """Hash an image's pixels."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


@dataclass(frozen=True)
class ImageStore:
    """A folder of attacked images. `forms` are those in which it writes them."""

    folder: Path
    forms: tuple[str, ...]
    framing: Framing

    def path(self, form: str, sample: Sample) -> Path:
        """Give the file of one image in one form."""
        return writing.image_path(self.folder, sample) if form == IMAGE else self.folder / "changes" / f"{sample.id}.z"

    def intact_forms(self, sample: Sample, record: AttackRecord | None) -> tuple[str, ...]:
        """List the forms of an image whose files are still as they were written."""
        if record is None:
            return ()
        paths = {form: self.path(form, sample) for form in record.files}
        return tuple(form for form, path in paths.items() if path.is_file() and file_digest(path) == record.files[form])

    def read(self, sample: Sample, form: str) -> Array:
        """Read an attacked image from one of its forms."""
        if form == IMAGE:
            return writing.read_image(self.folder, sample)
        clean = self.framing.pixels(sample)
        change = np.frombuffer(zlib.decompress(self.path(form, sample).read_bytes()), np.uint8)
        return clean + change.reshape(clean.shape)

    def write_missing(
        self, sample: Sample, pixels: Array, record: AttackRecord, intact: tuple[str, ...]
    ) -> AttackRecord:
        """Write the forms of an image that are not `intact`, and give its record with all its files."""
        files = {form: record.files[form] for form in intact}
        for form in self.forms:
            if form not in intact:
                self._write(sample, pixels, form)
                files[form] = file_digest(self.path(form, sample))
        return record._replace(files=files)

    def _write(self, sample: Sample, pixels: Array, form: str) -> None:
        """Write an attacked image in one form."""
        if form == IMAGE:
            writing.write_image(self.folder, sample, pixels)
            return
        change = np.ascontiguousarray(pixels - self.framing.pixels(sample))  # bytes wrap around, there and back
        packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        write(self.path(form, sample), packer.compress(change.data) + packer.flush())
