"""The rows of a YOLO label file: a class number, and a box, a polygon or a pose in fractions of the image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from advyolo.core import limits
from advyolo.core.boxes import Size
from advyolo.core.errors import InputError
from advyolo.core.parsing import number, whole
from advyolo.datasets.formats import flags
from advyolo.datasets.formats.text_rows import read_rows
from advyolo.datasets.labels import Label, polygon, scale_points, upright

_MAX_OVERHANG = 0.5  # corners of oriented boxes may lie outside the image, but values in pixels are never this small
_BOX_FIELDS = 5
Row = tuple[int, tuple[float, ...]]  # the class number, and the coordinates


@dataclass(frozen=True)
class RowReader:
    """Reads the label files of one folder.

    A pose's row has `keypoint_values` numbers after its box. `flag_files` are our own side files, by stem. In
    `our_copy`, and beside a side file, rows stand as they are: the original's format may repeat a box or overhang.
    """

    names: Sequence[str]
    keypoint_values: int
    flag_files: dict[str, Path]
    our_copy: bool

    def read(self, path: Path, size: Size, notes: list[str]) -> list[Label]:
        """Read one image's labels, in pixels."""
        flag_file = self.flag_files.get(path.stem)
        trusted = self.our_copy or flag_file is not None
        rows = read_rows(path, partial(self._parse_row, trusted), notes)
        if not trusted:
            distinct = list(dict.fromkeys(rows))
            if repeats := len(rows) - len(distinct):
                notes.append(f"{path}: {repeats} of its rows repeat others, and are dropped as Ultralytics does")
            rows = distinct
        labels = [self._to_pixels(row, size) for row in rows]
        return flags.apply_to_labels(flag_file, labels) if flag_file else labels

    def _parse_row(self, trusted: bool, fields: list[str]) -> Row:
        """Parse and check one row, dropping a pose's keypoints."""
        if self.keypoint_values and len(fields) != _BOX_FIELDS:
            if len(fields) != _BOX_FIELDS + self.keypoint_values:
                raise ValueError(
                    f"expected a class, a box and {self.keypoint_values} values of keypoints: {len(fields)} values"
                )
            fields = fields[:_BOX_FIELDS]
        if len(fields) < _BOX_FIELDS or len(fields) % 2 == 0:
            raise ValueError(
                f"expected a class and then x y width height, or a polygon, but found {len(fields)} values"
            )
        class_count = len(self.names) or limits.CLASSES
        class_number = whole(fields[0])
        if not 0 <= class_number < class_count:
            raise ValueError(f"class {class_number} is not among 0 to {class_count - 1}")
        values = tuple(map(number, fields[1:]))
        if not trusted and (min(values) < -_MAX_OVERHANG or max(values) > 1 + _MAX_OVERHANG):
            raise ValueError("coordinates should be fractions of the image, from 0 to 1")
        if len(values) == 4 and (values[2] < 0 or values[3] < 0):
            raise ValueError("the box has a negative width or height")
        return class_number, values

    def _to_pixels(self, row: Row, size: Size) -> Label:
        """Turn a row into a label."""
        class_number, values = row
        name = self.names[class_number] if self.names else str(class_number)
        pixels = scale_points(values, *size)
        if len(pixels) > 4:
            return polygon(name, pixels)
        x, y, width, height = pixels
        return upright(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def could_be_poses(files: list[Path]) -> bool:
    """Tell whether rows that would be read as polygons may be boxes with keypoints.

    They may if all have one length, and half or more make sense as a box with points inside it.
    """
    rows: list[list[float]] = []
    for path in files:
        with suppress(InputError):  # it is raised when the file's turn comes
            rows += read_rows(path, lambda fields: [number(field) for field in fields[1:]], [])
        lengths = set(map(len, rows))
        if len(lengths) > 1 or any(length <= 4 for length in lengths):
            return False
    poses = sum(_is_pose_with_visibility(row) or _is_pose_without_visibility(row) for row in rows)
    return bool(rows) and 2 * poses >= len(rows)


def _is_pose_with_visibility(row: list[float]) -> bool:
    """Tell whether a row makes sense as a box, and then keypoints of x, y and a visibility of 0, 1 or 2."""
    return (len(row) - 4) % 3 == 0 and set(row[6::3]) <= {0, 1, 2} and _keypoints_lie_in_box(row, stride=3)


def _is_pose_without_visibility(row: list[float]) -> bool:
    """Tell whether a row makes sense as a box and then keypoints of x and y, and less sense as a polygon."""
    if len(row) % 2 or not _keypoints_lie_in_box(row, stride=2):
        return False
    if len(row) == 8:
        x1, y1, x2, y2, x3, y3, x4, y4 = row
        diagonals_bisect = abs(x1 + x3 - x2 - x4) + abs(y1 + y3 - y2 - y4) < 0.01
        if diagonals_bisect:  # the corners of an oriented box
            return False
    # In a small polygon the second point lies near the first, as all the others do.
    return not _lies_in_box(row[2], row[3], row[:4])


def _keypoints_lie_in_box(row: list[float], stride: int) -> bool:
    points = zip(row[4::stride], row[5::stride], strict=True)
    return all(_lies_in_box(x, y, row[:4]) for x, y in points if max(x, y) > 0)  # an absent keypoint is at 0, 0


def _lies_in_box(x: float, y: float, box: list[float]) -> bool:
    """Tell whether a point lies in a box of centre and sides, give or take a tenth of each side."""
    centre_x, centre_y, width, height = box
    return abs(x - centre_x) <= 0.6 * width and abs(y - centre_y) <= 0.6 * height
