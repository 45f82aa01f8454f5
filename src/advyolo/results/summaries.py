"""The results of the commands that write no report."""

from typing import Any

from advyolo.core.tables import Number, Table
from advyolo.results.measures import reader_notes
from advyolo.results.record import Lines, Shown


class Provenance(Shown):
    """The content of an adversarial dataset's attack.json."""

    format: int
    name: str
    eps: int
    steps: int
    sources: list[str]
    reconstruction: bool
    settings: dict[str, Any]
    complete: bool
    images: int
    tiled_images: int
    seconds_per_image: float
    psnr: float | None
    ssim: float | None
    broken_gradients: list[str]
    scaling: dict[str, Any]
    skipped: list[str]
    largest_change: int | None = None

    def lines(self) -> Lines:
        """Say what was written, and what is doubtful about it."""
        quality = f"PSNR {Number(self.psnr, '.1f')} dB, SSIM {Number(self.ssim, '.2f')}"
        yield f"Wrote {self.images} images to {self._folder}: {self.name} at ε = {self.eps}."
        yield f"{self.seconds_per_image:.2f} s an image, {quality}."
        if self.reconstruction:
            yield "This method is a reconstruction: its paper could not be checked."
        if self.broken_gradients:
            yield f"Do not trust it: gradients were zero or not finite on {len(self.broken_gradients)} images."


class Trained(Shown):
    """The checkpoint that a training wrote, and the effort that it took."""

    out: str
    seconds: float
    epochs: float
    steps: int

    def lines(self) -> Lines:
        """Say what was written."""
        yield f"Wrote {self.out} after {self.epochs:.1f} epochs in {self.seconds:.0f} s."


class ModelInfo(Shown):
    """The size of a model. A figure is None where it cannot be had, and so are the `names` of a model given by name."""

    model: str
    classes: int
    names: list[str] | None
    imgsz: int
    parameters: int | None
    gflops: float | None
    megabytes: float | None

    def lines(self) -> Lines:
        """Give the size, and the classes in the model's own order."""
        millions = Number(self.parameters and self.parameters / 1e6, ".2f")
        yield f"{self.model}: {self.classes} classes, {millions}M parameters, {Number(self.megabytes, '.1f')} MB"
        yield f"{Number(self.gflops, '.1f')} GFLOPs at {self.imgsz} px"
        if self.names:
            yield f"Classes: {', '.join(self.names)}"


class DataSummary(Shown):
    """What was read from a dataset. `drawn` lists the preview images that were written."""

    format: str
    split: str
    images: int
    boxes: int
    classes: dict[str, int]
    difficult: int
    ignored_regions: int
    empty_images: int
    oriented: bool
    skipped: list[str]
    drawn: list[str]

    def lines(self) -> Lines:
        """Give the counts, the classes, and what was skipped."""
        yield f"{self.format}, split {self.split}: {self.images} images, {self.boxes} boxes"
        yield f"{self.difficult} difficult, {self.ignored_regions} ignored regions, {self.empty_images} empty images"
        yield Table("Classes", ["class", "boxes"], list(self.classes.items()))
        yield from reader_notes(self.skipped)
        yield from (f"Drew {path}" for path in self.drawn)


class Written(Shown):
    """The files of a report, the main one first."""

    files: list[str]

    def lines(self) -> Lines:
        """Say what was written."""
        yield f"Wrote {self.files[0]} and {len(self.files) - 1} more files."
