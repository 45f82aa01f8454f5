"""A handle on a user's model: its name, its identity, and its classes against a dataset's."""

import functools
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from advyolo.boxes import Array
from advyolo.datasets.classes import ClassMap, positions
from advyolo.datasets.dataset import Dataset
from advyolo.detectors import huggingface, onnx, yolo
from advyolo.detectors.base import Detector
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.yolo_source import YoloSource
from advyolo.errors import InputError, require
from advyolo.files import PathLike, existing, file_digest
from advyolo.network import checkpoints

ModelLike = PathLike | Detector


@dataclass(frozen=True)
class Model:
    """Cheap to send to a worker, which loads the file once. `digest` identifies the weights."""

    name: str
    origin: Path | Detector = field(compare=False)
    digest: str
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    defence: Defence | None = None
    imgsz: int | None = None

    def load(self, device: torch.device) -> Detector:
        detector = _load(self.origin, self.digest, device) if isinstance(self.origin, Path) else self.origin
        if self.imgsz and self.imgsz != detector.imgsz and isinstance(detector, yolo.YoloDetector):
            detector = _resized(self.origin, self.digest, device, self.imgsz)
        return Defended.around(detector, self.defence) if self.defence else detector

    @property
    def identity(self) -> list[object]:
        """All about this model that decides a result."""
        return [self.digest, self.class_map.pairs, str(self.defence or ""), self.imgsz]

    @property
    def is_file(self) -> bool:
        return isinstance(self.origin, Path)

    @property
    def where(self) -> str:
        return str(self.origin) if isinstance(self.origin, Path) else self.name

    def defended(self, defence: Defence) -> "Model":
        return replace(self, name=f"{self.name}+{defence}", defence=defence)

    def classes(self, device: torch.device) -> list[str]:
        return [self.class_map.rename(name) for name in self.load(device).names]

    def to_dataset(self, names: Sequence[str], device: torch.device) -> Array:
        """For each of the model's classes, the dataset's, or -1."""
        return positions(self.classes(device), names)

    def from_dataset(self, names: Sequence[str], device: torch.device) -> Array:
        return positions(names, self.classes(device))

    def check_classes(self, dataset: Dataset, device: torch.device) -> None:
        known = self.from_dataset(dataset.names, device)
        if missing := [name for name, at in zip(dataset.names, known, strict=True) if at < 0 and dataset.counts[name]]:
            raise InputError(
                f"{self.where}: its classes ({_some(self.classes(device))}) lack {_some(missing)} of {dataset.path}; "
                "rename with --class-map OLD=NEW, or drop a class with --class-map OLD="
            )


def open_models(
    given: Sequence[ModelLike], device: torch.device, class_map: ClassMap, imgsz: int | None = None
) -> list[Model]:
    """Load each model now, so that a bad file shows at once. Files of one stem are told apart by their folders."""
    origins = [item if isinstance(item, Detector) else _locate(item) for item in given]
    paths = {
        _key(origin): (getattr(origin, "name", "detector"),)
        if isinstance(origin, Detector)
        else _name_parts(item, origin)
        for item, origin in zip(given, origins, strict=True)
    }
    names = {key: parts[0] for key, parts in paths.items()}
    for depth in range(1, max(map(len, paths.values()), default=0)):
        counts = Counter(names.values())
        names |= {key: paths[key][min(depth, len(paths[key]) - 1)] for key in names if counts[names[key]] > 1}
    require(len(set(names.values())) == len(names), f"two models have the same name, among {_some([*names.values()])}")
    # What a Python object computes cannot be hashed, so its results are never taken from a cache.
    digests = {_key(o): file_digest(o) if isinstance(o, Path) else f"object-{uuid.uuid4().hex}" for o in origins}
    models = [Model(names[_key(o)], o, digests[_key(o)], class_map, imgsz=imgsz) for o in origins]
    for model in models:
        model.load(device)
    return models


def with_defences(models: Sequence[Model], defences: Sequence[str]) -> list[Model]:
    """Each model once, and then each behind each defence."""
    defended = [model.defended(Defence.parse(text)) for model in models for text in defences]
    return list(dict.fromkeys([*models, *defended]))


def _key(origin: Path | Detector) -> object:
    return origin.resolve() if isinstance(origin, Path) else id(origin)


def _locate(given: PathLike) -> Path:
    return huggingface.fetch(str(given)) if str(given).startswith(huggingface.PREFIX) else existing(given).absolute()


def _name_parts(given: object, path: Path) -> tuple[str, ...]:
    """Ever longer names for a file."""
    if str(given).startswith(huggingface.PREFIX):
        return str(given).rpartition("/")[2], str(given)
    parts = path.parts[1:]
    return path.name if path.is_dir() else path.stem, *("/".join(parts[-n:]) for n in range(1, len(parts) + 1))


@functools.lru_cache(maxsize=32)
def _load(path: Path, digest: str, device: torch.device) -> Detector:
    if path.is_dir():
        require((path / "config.json").exists(), f"{path}: is a folder, but not that of a transformers model")
        return huggingface.load(path, device)
    if path.suffix.lower() == ".onnx":
        return onnx.load(path, device)
    if checkpoints.is_foreign(path):
        from advyolo.detectors import vision  # torchvision is slow to import

        if detector := vision.load(path, device):
            return detector
    return yolo.load(path, device)


@functools.lru_cache(maxsize=32)
def _resized(path: Path, digest: str, device: torch.device, imgsz: int) -> Detector:
    detector = _load(path, digest, device)
    assert isinstance(detector, yolo.YoloDetector)
    return replace(detector, imgsz=imgsz, runner=YoloSource(detector.runner.network, imgsz), _sources={})


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
