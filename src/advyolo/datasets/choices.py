"""The options that choose between two readings of the same files."""

from dataclasses import dataclass
from pathlib import Path

from advyolo.core.errors import require, unknown
from advyolo.core.parsing import located, number, split_row
from advyolo.datasets.discovery.folders import folded

HIGH_BYTE = "high-byte"
STRETCH = "stretch"
Levels = str | tuple[float, float]  # one of those two, or the values that become 0 and 255
VALID = {
    "label_size": ("stated", "image"),
    "missing_labels": ("empty", "skip"),
    "voc_origin": ("0", "1"),
    "coordinates": ("map", "pixel"),
}


@dataclass(frozen=True)
class Choices:
    """None leaves a choice to the evidence in the files. `docs/data.md` describes each."""

    images: Path | None = None
    labels: str | None = None
    label_size: str | None = None
    missing_labels: str | None = None
    voc_origin: str | None = None
    coordinates: str | None = None
    class_property: str | None = None
    levels: str | None = None

    def __post_init__(self) -> None:
        for name, valid in VALID.items():
            if (value := getattr(self, name)) not in (None, *valid):
                raise unknown(f"--{name.replace('_', '-')}", value, valid)
        self.scale()

    def scale(self) -> Levels | None:
        if self.levels in (None, HIGH_BYTE, STRETCH):
            return self.levels
        with located(f"--levels takes {HIGH_BYTE}, {STRETCH} or LOW,HIGH"):
            low, high = map(number, split_row(str(self.levels).strip("[]")))
        require(low < high, f"--levels {self.levels}: LOW should be below HIGH")
        return low, high

    def wanted(self, files: list[Path], root: Path) -> list[Path]:
        """The label files that `labels` picks: it is a path, or the name of a file or folder, or a part of one."""
        if self.labels is None or not files:
            return files
        text = folded(self.labels).replace("\\", "/").strip("/")
        place = Path(self.labels).absolute()
        below = {file: f"/{folded(file.relative_to(root).as_posix())}/" for file in files}
        return (
            [file for file in files if file.absolute().is_relative_to(place)]
            or [file for file in files if f"/{text}/" in below[file]]
            or [file for file in files if text in below[file]]
        )
