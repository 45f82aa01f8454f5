"""The dataset, the models, the framing and the workers of a command, opened and checked once."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch

from advyolo import __version__
from advyolo.core.classes import distinct
from advyolo.core.errors import require
from advyolo.core.files import PathLike
from advyolo.core.keys import describe
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.discovery.folders import readable
from advyolo.datasets.framing import Framing
from advyolo.datasets.keywords import DataOptions, dataset_reader
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.handles import Model, ModelLike, open_models, with_defences
from advyolo.engine.cells import Cell
from advyolo.engine.compute.workers import ComputeOptions, Workers
from advyolo.networks import upstream
from advyolo.results.measures import FORMAT, DatasetRecord, ModelRecord, reader_notes


class Options(DataOptions, ComputeOptions, total=False):
    imgsz: int | None
    tile: bool | None


@dataclass(frozen=True)
class Setup:
    """`train_set` holds the images to train on, if any were asked for and the dataset has labels on several."""

    origin: DatasetReader
    options: Options
    workers: Workers
    dataset: Dataset
    train_set: Dataset | None
    targets: Sequence[Model]
    sources: Sequence[Model]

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
    ) -> "Setup":
        """`spellings` are the classes of whatever else the class map may rename, such as results files."""
        origin = data if isinstance(data, DatasetReader) else dataset_reader(data, options)
        workers = Workers(options)
        imgsz = options.get("imgsz")
        part = (options.get("split"), options.get("limit"))
        require(imgsz is None or 32 <= imgsz <= 8192, f"--imgsz should be from 32 to 8192, not {imgsz}")
        models = open_models([*targets, *sources], workers.device, origin.class_map, imgsz)
        train_set = None
        dataset = origin.open(*part)
        if training and dataset.labelled and len(dataset.every_image) > 1:
            train_set, dataset = origin.open_for_training(*part)
        if not dataset.labelled:  # it takes its classes from the models
            dataset = replace(dataset, names=distinct(name for m in models for name in m.classes(workers.device)))
        if models or spellings is not None:
            theirs = [name for model in models for name in model.load(workers.device).names]
            origin.class_map.check_used([*dataset.spellings, *theirs, *(spellings or ())])
        for model in models:
            model.check_classes(dataset, workers.device)
        tell_skipped(dataset, *([train_set] if train_set else []))
        dataset.verify()
        given = with_defences(models[: len(targets)], defences), list(dict.fromkeys(models[len(targets) :]))
        return cls(origin, options, workers, dataset, train_set, *given)

    @cached_property
    def framing(self) -> Framing:
        detectors = [model.load(self.workers.device) for model in self.targets or self.sources]
        imgsz = self.options.get("imgsz") or max((detector.imgsz for detector in detectors), default=640)
        by_short_side = any(detector.tile_side < detector.imgsz for detector in detectors)
        short_side = max(detector.tile_side for detector in detectors) if by_short_side else None
        framing = Framing.choose(self.dataset, imgsz, self.options.get("tile"), short_side)
        if count := sum(map(framing.is_tiled, self.dataset.samples)):
            log.info("%d of the images stay at their own size, in overlapping tiles of %d px", count, framing.tile_side)
        if any(sample.image.is_stretched for sample in self.dataset.samples):
            log.info("rasters deeper than 8 bits are stretched from each band's 2nd to its 98th percentile")
        return framing

    def model(self, given: ModelLike, name: str) -> Model:
        """One more, such as a source that has just been trained."""
        (model,) = open_models([given], self.workers.device, self.origin.class_map, self.options.get("imgsz"))
        model.check_classes(self.dataset, self.workers.device)
        return replace(model, name=name)

    def check(self, cell: Cell) -> None:
        cell.members(self.dataset.names, self.workers.device, self.workers.dtype)

    def settings(self, cell: Cell) -> dict[str, Any]:
        """What a user chose for a cell, for people to read."""
        return {
            "attack": describe(cell.attack),
            "sources": [source.is_file and source.identity for source in cell.sources],
            "seed": cell.seed,
            "region": cell.region,
            "data": self.dataset.digest,
            "framing": {name: value for name, value in asdict(self.framing).items() if value or name != "short_side"},
            "precision": self.workers.precision if cell.sources else None,
        }

    def has_gradients(self, model: Model) -> bool:
        return model.load(self.workers.device).source(self.workers.dtype) is not None

    def dataset_record(self, part: Dataset | None = None) -> DatasetRecord:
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
        return {
            model.name: ModelRecord(
                sha256=model.digest if model.is_file else None,
                parameters=model.load(self.workers.device).parameters,
                imgsz=model.load(self.workers.device).imgsz,
                defends=model.name.removesuffix(f"+{model.defence}") if model.defence else None,
                base=model.load(self.workers.device).base,
            )
            for model in models
        }


def tell_skipped(*datasets: Dataset) -> None:
    for line in reader_notes(list(dict.fromkeys(note for dataset in datasets for note in dataset.skipped))):
        log.warning("%s", line)


def header(kind: str, workers: Workers) -> dict[str, Any]:
    """The fields of a `Run`."""
    libraries = {name: version(name) for name in ("torch", "torchvision", "numpy", "faster-coco-eval")}
    hardware = {
        "device": workers.hardware,
        "threads": torch.get_num_threads(),
        "precision": workers.precision,
        "system": f"{platform.system()}, Python {platform.python_version()}",
    }
    versions = {"advyolo": __version__, "ultralytics": upstream.VERSION, **libraries}
    return {"format": FORMAT, "kind": kind, "versions": versions, "hardware": hardware}
