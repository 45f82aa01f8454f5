"""DOTA's results, as MMRotate writes them: a file `Task1_CLASS.txt` for each class, or `Task2_` for upright boxes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassMap, plain
from advyolo.core.errors import InputError
from advyolo.core.parsing import number
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery import folders
from advyolo.datasets.formats.text_rows import read_rows
from advyolo.datasets.labels import polygon, upright
from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.result_files.matching import Detection, ImageName, boxes_by_sample, class_numbers, images_by_name

_FILE_NAME = re.compile(r"task([12])_(.+)\.txt", re.IGNORECASE)
_ORIENTED_TASK = "1"


@dataclass(frozen=True)
class DotaResults:
    """The files of one task in one folder, which together are one model's detections."""

    name: str  # what to call it among the targets
    task: str
    files: tuple[Path, ...]

    @property
    def class_names(self) -> list[str]:
        """The classes that it has a file for."""
        return [_task_and_class(file)[1] for file in self.files]

    def boxes(self, dataset: Dataset, reader: DatasetReader) -> list[Boxes]:
        """Return the detections on each of the dataset's samples."""
        folder = self.files[0].parent
        self._check_complete(dataset, reader.class_map)
        detections = []
        notes: list[str] = []
        for file, class_name in zip(self.files, self.class_names, strict=True):
            detections += read_rows(file, partial(self._parse_row, class_name), notes, holds_one_image=False)
        for note in notes:
            log.warning("%s", note)
        # An empty file of a class that the data lacks is harmless. One of the data's shows that no name is mistaken.
        data_classes = set(map(plain, dataset.names))
        detected = {detection.box.name for detection in detections}
        names = {}
        for name in self.class_names:
            if name in detected or plain(reader.class_map.rename(name)) in data_classes:
                names[name] = name
        classes = class_numbers(folder, names, dataset, reader.class_map)
        return boxes_by_sample(folder, detections, images_by_name(folder, detections, dataset), classes, dataset)

    def _check_complete(self, dataset: Dataset, class_map: ClassMap) -> None:
        """Refuse to score a class as never found while its file lies beside those that were given."""
        with_objects = {plain(name) for name, count in dataset.counts.items() if count}
        for file in files_at(self.files[0].parent):
            task, class_name = _task_and_class(file)
            if task == self.task and file not in self.files and plain(class_map.rename(class_name)) in with_objects:
                raise InputError(
                    f"{file}: was not given, so its class would count as never found; "
                    f"give its folder as the target, or drop the class with --class-map {class_name}="
                )

    def _parse_row(self, class_name: str, fields: list[str]) -> Detection:
        """Parse an image's name, which may hold spaces, a score, and four corners or two."""
        coordinate_count = 8 if self.task == _ORIENTED_TASK else 4
        name_words = fields[: -coordinate_count - 1]
        if not name_words or any(re.fullmatch(r"-?\d*[.,]\d+", word) for word in name_words[1:]):
            raise ValueError(
                f"expected an image, a score and {coordinate_count} coordinates, but found {len(fields)} values"
            )
        score, *points = map(number, fields[len(name_words) :])
        if not 0 <= score <= 1:
            raise ValueError(f"expected a score from 0 to 1 and then {coordinate_count} coordinates, not {score:g}")
        if self.task == _ORIENTED_TASK:
            box = polygon(class_name, points)
        else:
            left, top, right, bottom = points
            box = upright(class_name, left, top, right, bottom)
        return Detection(ImageName(" ".join(name_words)), box, score)


def files_at(path: Path) -> list[Path]:
    """List the results file that `path` is named as, or those in the folder that it is."""
    files = folders.walk(path, {".txt"}, 0) if path.is_dir() else [path]
    return [file for file in files if _FILE_NAME.fullmatch(file.name)]


def group(files: Iterable[Path]) -> list[DotaResults]:
    """Gather files by folder and task. Each set is named for its folder, and for its task if the folder has both."""
    by_folder: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in dict.fromkeys(file.parent.resolve() / file.name for file in files):
        task, _ = _task_and_class(file)
        by_folder[file.parent][task].append(file)
    results = []
    for folder, by_task in by_folder.items():
        for task, members in by_task.items():
            name = folder.name if len(by_task) == 1 else f"{folder.name}-Task{task}"
            results.append(DotaResults(folders.readable(name), task, tuple(sorted(members))))
    return results


def _task_and_class(file: Path) -> tuple[str, str]:
    task, _, class_name = file.stem[len("task") :].partition("_")
    return task, class_name
