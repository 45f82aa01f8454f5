"""The dataset, the models, the framing and the workers of a command, opened and checked once."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch

from advyolo import __version__
from advyolo.attacks.loop import LinkedSource
from advyolo.core.classes import distinct
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike
from advyolo.core.keys import describe
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery.folders import readable
from advyolo.datasets.framing import Framing
from advyolo.datasets.keywords import dataset_reader
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.handles import Model, ModelLike, open_models, with_defences
from advyolo.engine.cells import Cell, linked_source
from advyolo.engine.compute.workers import Workers
from advyolo.engine.single_class import merge_for_single_class
from advyolo.networks import upstream
from advyolo.results.measures import FORMAT, DatasetRecord, ModelRecord, reader_notes

Options = Mapping[str, Any]  # the keywords of `EngineSettings`
_USUAL_IMGSZ = 640


@dataclass(frozen=True)
class Setup:
    """All that an experiment works with.

    `train_set` holds the images to train on, if any were asked for and the dataset has labels on several. If `sampled`,
    an image is decoded only when its turn comes, and large scenes are sampled by tiles.
    """

    origin: DatasetReader
    options: Options
    workers: Workers
    dataset: Dataset
    train_set: Dataset | None
    targets: Sequence[Model]
    sources: Sequence[Model]
    sampled: bool = False

    @classmethod
    def open(
        cls,
        data: PathLike | DatasetReader,
        options: Options,
        targets: Sequence[ModelLike] = (),
        sources: Sequence[ModelLike] = (),
        defences: Sequence[Any] = (),
        training: bool = False,
        spellings: Sequence[str] | None = None,
        sampled: bool = False,
    ) -> "Setup":
        """Open the models and the data, and refuse now whatever would fail later.

        `spellings` are the classes of whatever else the class map may rename, such as results files.
        """
        reader = data if isinstance(data, DatasetReader) else dataset_reader(data, options)
        workers = Workers(options)
        device = workers.device
        imgsz = options.get("imgsz")
        require(imgsz is None or 32 <= imgsz <= 8192, f"--imgsz should be from 32 to 8192, not {imgsz}")
        models = open_models([*targets, *sources], device, reader.class_map, imgsz)
        train_set, dataset = _open_data(reader, options, training)
        if models or spellings is not None:
            model_names = [name for model in models for name in model.load(device).names]
            reader.class_map.check_used([*dataset.spellings, *model_names, *(spellings or ())])

        if not dataset.labelled:  # it takes its classes from the models
            dataset = replace(dataset, names=distinct(name for model in models for name in model.classes(device)))
        elif merge := merge_for_single_class(reader.class_map, [dataset, train_set or dataset], models, device):
            reader = replace(reader, class_map=merge.class_map)
            models = [replace(model, class_map=merge.class_map) for model in models]
            train_set, dataset = _open_data(reader, options, training)
            dataset = replace(dataset, skipped=(merge.note, *dataset.skipped))
        for model in models:
            model.check_classes(dataset, device)

        tell_skipped(dataset, train_set or dataset)
        if any(sample.image.is_stretched for sample in dataset.samples):
            log.info("rasters deeper than 8 bits are stretched from each band's 2nd to its 98th percentile")
        if not sampled:
            dataset.verify()
        defended_targets = with_defences(models[: len(targets)], defences)
        distinct_sources = list(dict.fromkeys(models[len(targets) :]))
        setup = cls(reader, options, workers, dataset, train_set, defended_targets, distinct_sources, sampled)
        _tell_tiled(setup)
        return setup

    @cached_property
    def framing(self) -> Framing:
        """How images are framed for the targets together, or without any for the sources: for the largest input."""
        detectors = [model.load(self.workers.device) for model in self.targets or self.sources]
        imgsz = self.options.get("imgsz") or max((detector.imgsz for detector in detectors), default=_USUAL_IMGSZ)
        by_short_side = any(detector.tile_side < detector.imgsz for detector in detectors)
        short_side = max(detector.tile_side for detector in detectors) if by_short_side else None
        full_size = any(detector.takes_full_size for detector in detectors)
        return Framing.choose(self.dataset, imgsz, self.options.get("tile"), short_side, full_size)

    def for_target(self, target: Model) -> "Setup":
        """Give the same setup with one target, for which alone the images are then framed."""
        if target not in self._by_target:
            self._by_target[target] = replace(self, targets=[target])
        return self._by_target[target]

    @cached_property
    def _by_target(self) -> dict[Model, "Setup"]:
        """What `for_target` has given, since choosing a framing reads every image's labels."""
        return {}

    def model(self, given: ModelLike, name: str) -> Model:
        """Open one more model, such as a source that has just been trained."""
        (model,) = open_models([given], self.workers.device, self.origin.class_map, self.options.get("imgsz"))
        model.check_classes(self.dataset, self.workers.device)
        return replace(model, name=name)

    def check(self, cell: Cell) -> None:
        """Refuse a cell that could not run, such as one whose source has no gradients."""
        cell.linked_sources(self.dataset.names, self.workers.device, self.workers.dtype)

    def linked_sources(self, models: Iterable[Model]) -> list[LinkedSource]:
        """Give models as the attack loop takes them, with their classes matched to the data's."""
        return [linked_source(model, self.dataset.names, self.workers.device, self.workers.dtype) for model in models]

    def has_gradients(self, model: Model) -> bool:
        """Tell whether a model can be a source."""
        return model.load(self.workers.device).source(self.workers.dtype) is not None

    def framing_record(self) -> dict[str, Any]:
        """Describe the framing. Fields that came after 0.1.0 stand only where they are set, so old folders resume."""
        fields = asdict(self.framing)
        return {name: value for name, value in fields.items() if value or name in ("imgsz", "tile_above")}

    def settings(self, cell: Cell) -> dict[str, Any]:
        """Describe what a user chose for a cell, for people to read."""
        return {
            "attack": describe(cell.attack),
            "sources": [source.is_file and source.identity for source in cell.sources],
            "seed": cell.seed,
            "region": cell.region,
            "data": self.dataset.digest,
            "framing": self.framing_record(),
            "precision": self.workers.precision if cell.sources else None,
        }

    def dataset_record(self, part: Dataset | None = None) -> DatasetRecord:
        """Describe the dataset, or a part of it, for results."""
        dataset = part or self.dataset
        return DatasetRecord(
            name=readable(dataset.path.resolve().name),
            format=dataset.format,
            split=dataset.split,
            images=len(dataset),
            boxes=sum(dataset.counts.values()),
            labelled=dataset.labelled,
            sha256=dataset.digest,
            imgsz=self.framing.imgsz,
            tiled_images=sum(map(self.framing.is_tiled, dataset.samples)),
            rasters=sum(sample.image.is_stretched for sample in dataset.samples),
            skipped=list(dataset.skipped),
        )

    def model_records(self, models: Iterable[Model]) -> dict[str, ModelRecord]:
        """Describe each model, by its name, for results."""
        records = {}
        for model in models:
            detector = model.load(self.workers.device)
            records[model.name] = ModelRecord(
                sha256=model.digest if model.is_file else None,
                parameters=detector.parameters,
                imgsz=detector.imgsz,
                defends=model.name.removesuffix(f"+{model.defence}") if model.defence else None,
                base=detector.base,
                device=detector.scored_on,
            )
        return records


def _open_data(reader: DatasetReader, options: Options, training: bool) -> tuple[Dataset | None, Dataset]:
    """Open the images to train on, if any are wanted and can be had, and the images to score."""
    split = options.get("split")
    limit = options.get("limit")
    if not training:
        return None, reader.open(split, limit)
    try:
        return reader.open_for_training(split, limit)
    except InputError:
        dataset = reader.open(split, limit)
        if dataset.labelled and len(dataset.every_image) > 1:  # so the fault lies in the images to train on
            raise
        return None, dataset


def _tell_tiled(setup: Setup) -> None:
    """Say how many images are worked on in tiles, once for each way in which the models frame them."""
    framings = [setup.for_target(target).framing for target in setup.targets] or [setup.framing]
    for framing in dict.fromkeys(framings):
        if count := sum(map(framing.is_tiled, setup.dataset.samples)):
            log.info("%d of the images stay at their own size, in overlapping tiles of %d px", count, framing.tile_side)


def tell_skipped(*datasets: Dataset) -> None:
    """Warn of what the readers skipped or doubted, each thing once."""
    notes = dict.fromkeys(note for dataset in datasets for note in dataset.skipped)
    for line in reader_notes(list(notes)):
        log.warning("%s", line)


def header(kind: str, workers: Workers, models: Mapping[str, ModelRecord] | None = None) -> dict[str, Any]:
    """Give the fields of a `Run`. The device's name also lists those of the `models` that were scored elsewhere."""
    elsewhere = ", ".join(f"{name}: {model.device}" for name, model in (models or {}).items() if model.device)
    libraries = {name: version(name) for name in ("torch", "torchvision", "numpy", "faster-coco-eval")}
    hardware = {
        "device": f"{workers.hardware} ({elsewhere})" if elsewhere else workers.hardware,
        "threads": torch.get_num_threads(),
        "precision": workers.precision,
        "system": f"{platform.system()}, Python {platform.python_version()}",
    }
    versions = {"advyolo": __version__, "ultralytics": upstream.VERSION, **libraries}
    return {"format": FORMAT, "kind": kind, "versions": versions, "hardware": hardware}
