"""A handle on a user's model: its name, its identity, and its classes against a dataset's."""

import functools
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from advyolo.core.boxes import Array
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike
from advyolo.core.plugins import load_from_file, names_code
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.base import Detector
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.devices import reachable_from
from advyolo.detectors.loading import load_file, model_digest
from advyolo.detectors.naming import distinct_names, listed, possible_names
from advyolo.detectors.systems.replay import examples_of
from advyolo.detectors.systems.wrapped import Wrapped
from advyolo.detectors.transformers import detector as transformers_detector
from advyolo.detectors.yolo import loading as yolo_loading
from advyolo.networks import checkpoints

ModelLike = PathLike | Detector | torch.nn.Module
_wrapping = threading.Lock()


@dataclass(frozen=True)
class Model:
    """A model's file or object, and how to run it. It is cheap to send to a worker, which loads a file once.

    `digest` identifies all that was loaded. `given` is the `FILE.py:NAME` that it came from, if any. `wraps` is the
    network inside it, and `examples` are the images from which its use of that network is found.
    """

    name: str
    origin: Path | Detector = field(compare=False)
    digest: str
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    defence: Defence | None = None
    imgsz: int | None = None
    given: str | None = field(default=None, compare=False)
    wraps: "Model | None" = None
    examples: tuple[Array, ...] = field(default=(), compare=False, repr=False)

    def load(self, device: torch.device) -> Detector:
        """Return the detector, behind its defence if it has one."""
        if self.wraps:
            detector: Detector = self._wrapped(device)
        elif isinstance(self.origin, Path):
            detector = load_file(self.origin, self.digest, device, self.imgsz)
        else:
            detector = self.origin
        return Defended.around(detector, self.defence) if self.defence else detector

    @property
    def identity(self) -> list[object]:
        """All about this model that decides a result."""
        defence = f"{self.defence}{self.defence.token}" if self.defence else ""
        identity: list[object] = [self.digest, self.class_map.pairs, defence, self.imgsz]
        return [*identity, self.wraps.identity] if self.wraps else identity

    @property
    def is_file(self) -> bool:
        """Whether it is a file or a folder, rather than a Python object."""
        return isinstance(self.origin, Path)

    @property
    def where(self) -> str:
        """How a message names it."""
        return str(self.origin) if self.is_file else self.given or self.name

    def defended(self, defence: Defence) -> "Model":
        """Return this model behind a defence."""
        return replace(self, name=f"{self.name}+{defence}", defence=defence)

    def wrapping(self, inner: "Model", dataset: Dataset) -> "Model":
        """Return this model with the gradients of `inner`, the network inside it. Its detections stay its own.

        A few of the dataset's images show at which scales, and in which slices, that network sees an image.
        """
        return replace(self, wraps=inner, examples=examples_of(dataset))

    def runs(self, network: "Model", dataset: Dataset, device: torch.device) -> bool:
        """Say whether a network is the one inside this model, by whether it gives this model's own detections."""
        return self.wrapping(network, dataset).wraps_truly(device)

    def wraps_truly(self, device: torch.device) -> bool:
        """Say whether the network that it `wraps` gives this model's own detections."""
        return self._wrapped(device).survey().is_confirmed

    def how_it_wraps(self, device: torch.device) -> str:
        """Say in a phrase what the network that it `wraps` sees, such as "the whole image at 640 px"."""
        return self._wrapped(device).describe()

    def _wrapped(self, device: torch.device) -> Wrapped:
        with _wrapping:
            return _load_wrapped(replace(self, name="", defence=None), device)

    def classes(self, device: torch.device) -> list[str]:
        """Return its class names, as the class map renames them."""
        return [self.class_map.rename(name) for name in self.load(device).names]

    def link(self, names: Sequence[str], device: torch.device) -> ClassLink:
        """Match its classes with the data's `names`."""
        return ClassLink(self.classes(device), names)

    def check_classes(self, dataset: Dataset, device: torch.device) -> None:
        """Refuse a model that lacks a class of which the dataset has objects."""
        labels = self.link(dataset.names, device).from_data
        lacking = [name for name, label in zip(dataset.names, labels, strict=True) if label < 0]
        missing = [name for name in lacking if dataset.counts[name]]
        if missing:
            raise InputError(
                f"{self.where}: its classes ({listed(self.classes(device))}) lack {listed(missing)} of {dataset.path}; "
                "rename with --class-map OLD=NEW, or drop a class with --class-map OLD="
            )


@functools.lru_cache(maxsize=8)
def _load_wrapped(model: Model, device: torch.device) -> Wrapped:
    """Pair a system with its network once in each process, since finding its slices takes some seconds."""
    assert model.wraps is not None
    system = replace(model, wraps=None)
    network = model.wraps.load(device)
    classes = system.classes(device)
    if network.single_class:  # its one class stands for all of the system's, whatever they are called
        link = ClassLink(["object"], ["object" for _ in classes])
    else:
        link = model.wraps.link(classes, device)
    return Wrapped.around(system.load(device), network, link, model.examples)


def open_models(
    given: Sequence[ModelLike], device: torch.device, class_map: ClassMap, imgsz: int | None = None
) -> list[Model]:
    """Open and load each model now, so that a bad one shows at once. One that is given twice is opened once."""
    from_code = {text: _from_code(text) for text in dict.fromkeys(str(item) for item in given if names_code(item))}
    origins = [_locate(from_code[str(item)] if names_code(item) else item) for item in given]
    distinct = {_key(origin): (item, origin) for item, origin in zip(given, origins, strict=True)}
    names = distinct_names([possible_names(item, origin) for item, origin in distinct.values()])
    models = {}
    for (key, (item, origin)), name in zip(distinct.items(), names, strict=True):
        model = _open(origin, name, device, imgsz)
        models[key] = replace(model, class_map=class_map, given=str(item) if names_code(item) else None)
        models[key].load(device)
    return [models[_key(origin)] for origin in origins]


def with_defences(models: Sequence[Model], defences: Sequence[str | Callable[..., Any]]) -> list[Model]:
    """List each model once, and then each behind each defence."""
    parsed = dict.fromkeys(map(Defence.parse, defences))
    require(len(set(map(str, parsed))) == len(parsed), "two defences have the same name")
    defended = [model.defended(defence) for model in models for defence in parsed]
    return list(dict.fromkeys([*models, *defended]))


def stored_or_fetched(given: PathLike | torch.nn.Module) -> checkpoints.Stored:
    """Return the file, the folder or the loaded network that an argument names. One on the hub is downloaded."""
    if transformers_detector.is_on_hub(given):
        return transformers_detector.fetch(str(given))
    if not names_code(given):
        return checkpoints.stored(given)
    loaded = _from_code(str(given))
    if isinstance(loaded, Detector):
        raise InputError(f"{given}: is a detector object, but this needs a checkpoint or a loaded Ultralytics model")
    return checkpoints.stored(loaded)


def _from_code(given: str) -> Detector | torch.nn.Module:
    """Load the object that `FILE.py:NAME` names."""
    loaded = load_from_file("model", given)
    if not isinstance(loaded, Detector | torch.nn.Module):
        raise InputError(
            f"{given}: is a {type(loaded).__name__}, not a detector or a loaded model; write a function from an image "
            "to (boxes, scores, labels), and name advyolo.Function(that_function, class_names) instead"
        )
    return loaded


def _locate(given: ModelLike) -> checkpoints.Stored | Detector:
    return given if isinstance(given, Detector) else stored_or_fetched(given)


def _key(origin: object) -> object:
    """What two mentions of one model have in common."""
    return origin.resolve() if isinstance(origin, Path) else id(origin)


def _open(origin: checkpoints.Stored | Detector, name: str, device: torch.device, imgsz: int | None) -> Model:
    """Make the handle on one file or object. A loaded Ultralytics model is copied."""
    if isinstance(origin, Path):
        return Model(name, origin, model_digest(origin), imgsz=imgsz)
    if hasattr(origin, "transform") and hasattr(origin, "backbone"):
        raise InputError(
            f"{name}: is a torchvision model, which lacks class names; give from_torchvision(model, names)"
        )
    detector = origin if isinstance(origin, Detector) else yolo_loading.load(origin, device)
    if imgsz:
        detector = detector.resized(imgsz)
    # What a Python object computes cannot be hashed, so its results are never taken from a cache.
    return Model(name, reachable_from(device, detector), f"object-{uuid.uuid4().hex}", imgsz=imgsz)
