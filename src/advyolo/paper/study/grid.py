"""Running a spec on one of its datasets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from advyolo.core.errors import InputError, require
from advyolo.detectors.handles import Model
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.engine import gallery
from advyolo.engine.cells import Cell
from advyolo.engine.compute.workers import Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult
from advyolo.engine.setup import Options, Setup
from advyolo.engine.store.journal import Journal
from advyolo.engine.trained_models import kept_model, train_and_keep
from advyolo.networks import building, checkpoints
from advyolo.networks.size import size_of_network
from advyolo.paper.study.spec import BEST, PlannedCell, Spec
from advyolo.results.study_result import OnDataset, StudyPart
from advyolo.training.job import Training

# For each kind of picture: the function that makes it, and the largest number of attacks that it shows.
_PICTURES = {"gallery": (gallery.under_each, 23), "surfaces": (gallery.surfaces, 4)}


class GridResult(NamedTuple):
    """What a spec gave on one dataset. `pictures` are by study, and `computed` counts the cells that had work to do."""

    record: OnDataset
    pictures: dict[str, Any]
    computed: int


class Grid:
    """A spec on the dataset called `name`.

    `models` holds the models that exist so far, and `trainings` says how to make those that have no file. Making a
    grid checks the data and the existing models, so that bad input shows before any long work.
    """

    def __init__(self, spec: Spec, name: str, folder: Path, workers: Workers) -> None:
        self.spec = spec
        self.name = name
        self._folder = folder
        self._data = spec.datasets[name]
        to_train = [model for model in spec.models if model not in self._data.model_files]
        options: Options = {
            "split": self._data.split,
            "limit": spec.limit,
            "imgsz": spec.imgsz,
            "device": str(workers.device),
        }
        setup = Setup.open(self._data.reader, options, training=bool(to_train))
        require(setup.dataset.labelled, f"{setup.dataset.path}: a study needs labels")
        self._setup = replace(setup, workers=workers)
        self.trainings: dict[str, Training] = {}
        for model in to_train:
            if setup.train_set is None:
                raise InputError(f"{setup.dataset.path}: has too few images to train on; add --model {model}=PATH")
            self.trainings[model] = Training(model, setup.train_set, spec.recipe)
        self.models = self._existing_models()
        for planned in spec.cells:
            sources = tuple(self.models[source] for source in planned.sources if source in self.models)
            self._setup.check(Cell(planned.attack, sources, planned.seed))

    def train(self) -> None:
        """Train the models that do not exist yet, and add them to `models`."""
        train_and_keep(self._folder, self.trainings, self._setup.workers)
        self.models = self._existing_models()

    def experiment(self, journal: Journal) -> Experiment:
        """Give the experiment on the targets that exist so far.

        All of them see the same pixels, framed for the largest input size among them, so one attack serves them all.
        """
        targets = [self.models[name] for name in self.spec.targets if name in self.models]
        return Experiment(replace(self._setup, targets=targets), self._folder, journal, keep_images=True)

    def best_target(self, experiment: Experiment) -> str:
        """Name the target with the highest clean mAP."""
        clean = experiment.clean(experiment.setup.targets)
        return max(clean, key=lambda name: clean[name].map.point)

    def cell(self, planned: PlannedCell, best_target: str) -> Cell:
        """Turn a planned cell into one that can run, with models in place of its sources' names."""
        names = [best_target if name == BEST else name for name in planned.sources]
        return Cell(planned.attack, tuple(self.models[name] for name in names), planned.seed)

    def run(self, journal: Journal) -> GridResult:
        """Run the cells that the journal lacks, and gather the results of all. The models must have been trained."""
        experiment = self.experiment(journal)
        targets = experiment.setup.targets
        best = self.best_target(experiment)
        # Two planned cells are one cell if one names the best target and the other says `best`.
        cells = list(dict.fromkeys(self.cell(planned, best) for planned in self.spec.cells))
        computed = sum(not experiment.is_done(cell, targets) for cell in cells)
        results = experiment.run(cells, targets)

        positions = {cell: position for position, cell in enumerate(cells)}
        studies = {}
        pictures = {}
        for title, study in self.spec.studies.items():
            in_study = list(dict.fromkeys(positions[self.cell(planned, best)] for planned in study.cells))
            studies[title] = StudyPart(show=list(study.show), cells=in_study)
            pictures[title] = _pictures(experiment, [results[position] for position in in_study], study.show)
        record = OnDataset(
            dataset=experiment.setup.dataset_record(),
            models=experiment.setup.model_records(self.models.values()),
            clean={name: score.record() for name, score in experiment.clean(targets).items()},
            sizes=self._sizes(experiment),
            cells=[result.record() for result in results],
            studies=studies,
        )
        return GridResult(record, pictures, computed)

    def _sizes(self, experiment: Experiment) -> dict[str, Any]:
        """Give the size and the clean mAP of each YOLO model, and the size alone of the spec's other `sizes`."""
        sizes = {}
        clean = experiment.clean(list(self.models.values()))
        for name, model in self.models.items():
            detector = model.load(experiment.workers.device)
            if isinstance(detector, YoloDetector):
                measure = partial(_size_of_checkpoint, Path(model.where), detector.imgsz)
                size = experiment.kept(measure, "size", model.identity)
                score = clean[name].record()
                sizes[name] = size | {"map": score.map, "map_interval": score.map_interval, "map50": score.map50}
        for name in self.spec.sizes:
            if name not in sizes:
                measure = partial(_size_when_built, name, experiment.dataset.names, experiment.framing.imgsz)
                sizes[name] = experiment.kept(measure, "size", name)
        return sizes

    def _existing_models(self) -> dict[str, Model]:
        """Open, by name, the models that are given as files or have been trained."""
        files = {name: self._file_of(name) for name in self.spec.models}
        return {name: self._setup.model(file, name) for name, file in files.items() if file}

    def _file_of(self, name: str) -> Path | None:
        """Find a model's file: the given one, the run folder's copy or the cache's. None if it is yet to be trained."""
        if name in self._data.model_files:
            return self._data.model_files[name]
        training = self.trainings[name]
        for path in (kept_model(self._folder, training), training.cached_path):
            if path.exists():
                return path
        return None


def _size_of_checkpoint(path: Path, imgsz: int) -> dict[str, Any]:
    """Measure the network in a file."""
    return size_of_network(checkpoints.load(path).network, imgsz)


def _size_when_built(name: str, classes: Sequence[str], imgsz: int) -> dict[str, Any]:
    """Measure an untrained network that is built for these classes."""
    return size_of_network(building.build(name, classes), imgsz)


def _pictures(experiment: Experiment, results: list[CellResult], show: Sequence[str]) -> dict[str, Any]:
    """Make the pictures that a study shows, of its cells with the first ε and seed, on a black-box target if any."""
    first = results[0].cell
    pictured = [each for each in results if each.cell.attack.eps == first.attack.eps and each.cell.seed == first.seed]
    sources = {source.name for result in pictured for source in result.cell.sources}
    targets = experiment.setup.targets
    target = next((target for target in targets if target.name not in sources), targets[0])
    cell_keys = [(result.cell.label, experiment.key_of(result.cell)) for result in pictured]
    pictures = {}
    for kind, (make, max_attacks) in _PICTURES.items():
        if kind in show:
            compute = partial(make, experiment, pictured[:max_attacks], target)
            pictures[kind] = experiment.kept(compute, kind, cell_keys, target.identity)
    return pictures
