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
    """The user's answers, one for each option of the same name. None leaves a choice to the evidence in the files."""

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
            value = getattr(self, name)
            if value is not None and value not in valid:
                raise unknown(f"--{name.replace('_', '-')}", value, valid)
        self.parsed_levels()  # refuse a malformed value now

    def parsed_levels(self) -> Levels | None:
        """Return `levels` as a method's name, or as the two values that become 0 and 255."""
        if self.levels in (None, HIGH_BYTE, STRETCH):
            return self.levels
        with located(f"--levels takes {HIGH_BYTE}, {STRETCH} or LOW,HIGH"):
            low, high = map(number, split_row(str(self.levels).strip("[]")))
        require(low < high, f"--levels {self.levels}: LOW should be below HIGH")
        return low, high

    def pick_label_files(self, files: list[Path], root: Path) -> list[Path]:
        """Keep the files that `labels` picks: as a path, else as a name in their path, else as a part of a name."""
        if self.labels is None:
            return files
        as_path = Path(self.labels).absolute()
        if inside := [file for file in files if file.absolute().is_relative_to(as_path)]:
            return inside
        text = folded(self.labels).replace("\\", "/").strip("/")
        paths = {file: f"/{folded(file.relative_to(root).as_posix())}/" for file in files}
        by_whole_name = [file for file in files if f"/{text}/" in paths[file]]
        return by_whole_name or [file for file in files if text in paths[file]]
