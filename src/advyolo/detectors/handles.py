"""A handle on a user's model: its name, its identity, and its classes against a dataset's."""

import functools
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike, digest, file_digest
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.base import Detector
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.onnx import detector as onnx_detector
from advyolo.detectors.sidecars import layout_file, names_file
from advyolo.detectors.transformers import detector as huggingface
from advyolo.detectors.yolo import detector as yolo_detector
from advyolo.networks import checkpoints

ModelLike = PathLike | Detector | torch.nn.Module


@dataclass(frozen=True)
class Model:
    """Cheap to send to a worker, which loads a file once. `digest` identifies all that was loaded."""

    name: str
    origin: Path | Detector = field(compare=False)
    digest: str
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    defence: Defence | None = None
    imgsz: int | None = None

    def load(self, device: torch.device) -> Detector:
        detector = _load(self.origin, self.digest, device, self.imgsz) if isinstance(self.origin, Path) else self.origin
        return Defended.around(detector, self.defence) if self.defence else detector

    @property
    def identity(self) -> list[object]:
        """All about this model that decides a result."""
        return [
            self.digest,
            self.class_map.pairs,
            f"{self.defence}{self.defence.token}" if self.defence else "",
            self.imgsz,
        ]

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

    def link(self, names: Sequence[str], device: torch.device) -> ClassLink:
        return ClassLink(self.classes(device), names)

    def check_classes(self, dataset: Dataset, device: torch.device) -> None:
        known = self.link(dataset.names, device).from_data
        if missing := [name for name, at in zip(dataset.names, known, strict=True) if at < 0 and dataset.counts[name]]:
            raise InputError(
                f"{self.where}: its classes ({_some(self.classes(device))}) lack {_some(missing)} of {dataset.path}; "
                "rename with --class-map OLD=NEW, or drop a class with --class-map OLD="
            )


def open_models(
    given: Sequence[ModelLike], device: torch.device, class_map: ClassMap, imgsz: int | None = None
) -> list[Model]:
    """Load each model now, so that a bad file shows at once. Files of one stem are told apart by their folders."""
    origins = [_locate(item) for item in given]
    paths = {_key(origin): _name_parts(item, origin) for item, origin in zip(given, origins, strict=True)}
    names = {key: parts[0] for key, parts in paths.items()}
    for depth in range(1, max(map(len, paths.values()), default=0)):
        counts = Counter(names.values())
        names |= {key: paths[key][min(depth, len(paths[key]) - 1)] for key in names if counts[names[key]] > 1}
    require(len(set(names.values())) == len(names), f"two models have the same name, among {_some([*names.values()])}")
    opened = {}
    for key, origin in {_key(origin): origin for origin in origins}.items():
        if isinstance(origin, torch.nn.Module):
            origin = yolo_detector.load(origin, device)
        if isinstance(origin, Detector) and imgsz:
            origin = origin.resized(imgsz)
        # What a Python object computes cannot be hashed, so its results are never taken from a cache.
        content = _digest(origin) if isinstance(origin, Path) else f"object-{uuid.uuid4().hex}"
        opened[key] = Model(names[key], origin, content, class_map, imgsz=imgsz)
    models = [opened[_key(origin)] for origin in origins]
    for model in models:
        model.load(device)
    return models


def with_defences(models: Sequence[Model], defences: Sequence[str | Callable[..., Any]]) -> list[Model]:
    """Each model once, and then each behind each defence."""
    parsed = dict.fromkeys(map(Defence.parse, defences))
    require(len(set(map(str, parsed))) == len(parsed), "two defences have the same name")
    defended = [model.defended(defence) for model in models for defence in parsed]
    return list(dict.fromkeys([*models, *defended]))


def _key(origin: object) -> object:
    return origin.resolve() if isinstance(origin, Path) else id(origin)


def _locate(given: ModelLike) -> checkpoints.Stored | Detector:
    return given if isinstance(given, Detector) else stored_or_fetched(given)


def stored_or_fetched(given: PathLike | torch.nn.Module) -> checkpoints.Stored:
    asked = isinstance(given, str) and given.startswith(huggingface.PREFIX)
    return huggingface.fetch(str(given)) if asked else checkpoints.stored(given)


def _name_parts(given: object, origin: checkpoints.Stored | Detector) -> tuple[str, ...]:
    """Ever longer names for a model."""
    if not isinstance(origin, Path):
        file = getattr(origin, "ckpt_path", None) or getattr(origin, "pt_path", None)
        name = Path(file).stem if file else getattr(origin, "name", "detector")
        return (name,) if isinstance(origin, Detector) else (name, f"{name}-{checkpoints.weights_digest(origin)[:6]}")
    if isinstance(given, str) and given.startswith(huggingface.PREFIX):
        return given.rpartition("/")[2], given
    parts = origin.parts[1:]
    return origin.name if origin.is_dir() else origin.stem, *("/".join(parts[-n:]) for n in range(1, len(parts) + 1))


def _digest(path: Path) -> str:
    """With all that lies beside it and decides its results."""
    beside = [names_file(path), layout_file(path)]
    if path.suffix.lower() == ".onnx" and path.is_file():
        beside += onnx_detector.external_data(path)
    digests = [file_digest(file) for file in (path, *beside) if file]
    return digest(digests) if len(digests) > 1 else digests[0]


@functools.lru_cache(maxsize=32)
def _load(path: Path, content: str, device: torch.device, imgsz: int | None) -> Detector:
    detector = _read(path, device)
    require(_digest(path) == content, f"{path}: was changed while it was in use")
    return detector.resized(imgsz) if imgsz else detector


def _read(path: Path, device: torch.device) -> Detector:
    if path.is_dir():
        require((path / "config.json").exists(), f"{path}: is a folder, but not that of a transformers model")
        return huggingface.load(path, device)
    if path.suffix.lower() == ".onnx":
        return onnx_detector.load(path, device)
    if checkpoints.is_foreign(path):
        from advyolo.detectors.torchvision import files as vision_files  # torchvision is slow to import

        if detector := vision_files.load(path, device):
            return detector
    return yolo_detector.load(path, device)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
