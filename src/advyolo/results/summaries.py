"""The results of the commands that write no report."""

from typing import Any

from advyolo.core.tables import Number, Table
from advyolo.results.measures import accuracy_table, reader_notes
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

    def lines(self) -> Lines:
        quality = f"PSNR {Number(self.psnr, '.1f')} dB, SSIM {Number(self.ssim, '.2f')}"
        yield f"Wrote {self.images} images to {self._folder}: {self.name} at ε = {self.eps}."
        yield f"{self.seconds_per_image:.2f} s an image, {quality}."
        if self.reconstruction:
            yield "This method is a reconstruction: its paper could not be checked."
        if self.broken_gradients:
            yield f"Do not trust it: gradients were zero or not finite on {len(self.broken_gradients)} images."


class Evaluation(Shown):
    """Each target's `Accuracy` under its name, with what the reader `skipped`."""

    def lines(self) -> Lines:
        yield accuracy_table(self, "Accuracy")


class Trained(Shown):
    out: str
    seconds: float
    epochs: float
    steps: int

    def lines(self) -> Lines:
        yield f"Wrote {self.out} after {self.epochs:.1f} epochs in {self.seconds:.0f} s."


class Scored(Trained):
    map: float | None
    map50: float | None
    split: str
    skipped: list[str]

    def lines(self) -> Lines:
        yield from super().lines()
        yield f"On split {self.split}: mAP {Number(self.map)}, mAP50 {Number(self.map50)}."


class ModelInfo(Shown):
    model: str
    classes: int
    imgsz: int
    parameters: int | None
    gflops: float | None
    megabytes: float | None

    def lines(self) -> Lines:
        millions = Number(self.parameters and self.parameters / 1e6, ".2f")
        yield f"{self.model}: {self.classes} classes, {millions}M parameters, {Number(self.megabytes, '.1f')} MB"
        yield f"{Number(self.gflops, '.1f')} GFLOPs at {self.imgsz} px"


class DataSummary(Shown):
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
        yield f"{self.format}, split {self.split}: {self.images} images, {self.boxes} boxes"
        yield f"{self.difficult} difficult, {self.ignored_regions} ignored regions, {self.empty_images} empty images"
        yield Table("Classes", ["class", "boxes"], list(self.classes.items()))
        yield from reader_notes(self.skipped)
        yield from (f"Drew {path}" for path in self.drawn)


class Written(Shown):
    files: list[str]

    def lines(self) -> Lines:
        yield f"Wrote {self.files[0]} and {len(self.files) - 1} more files."
