"""Running a spec on one of its datasets."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.core.errors import require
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

_MOST_SURFACES = 4
_MOST_PANELS = 24


class Grid:
    """Making one checks the data and the given models, so that bad input shows before any long work."""

    def __init__(self, spec: Spec, name: str, folder: Path, workers: Workers) -> None:
        self.spec = spec
        self.name = name
        self._folder = folder
        (source, split) = spec.datasets[name]
        untrained = [model for model in spec.models if model not in spec.files]
        options: Options = {"split": split, "limit": spec.limit, "imgsz": spec.imgsz, "device": str(workers.device)}
        self._setup = setup = replace(Setup.open(source, options, training=bool(untrained)), workers=workers)
        require(setup.dataset.labelled, f"{setup.dataset.path}: a study needs labels")
        self.trainings = {
            model: Training(model, setup.train_set, spec.recipe) for model in untrained if setup.train_set
        }
        self.models: dict[str, Model] = {}
        self._open_models()
        for planned in spec.cells:
            given = tuple(self.models[model] for model in planned.sources if model in self.models)
            setup.check(Cell(planned.attack, given, planned.seed))

    def train(self) -> None:
        train_and_keep(self._folder, self.trainings, self._setup.workers)
        self._open_models()

    def experiment(self, journal: Journal) -> Experiment:
        targets = [self.models[name] for name in self.spec.targets if name in self.models]
        return Experiment(replace(self._setup, targets=targets), self._folder, journal, keep_images=True)

    def cell(self, planned: PlannedCell, best: str) -> Cell:
        return Cell(planned.attack, tuple(self.models[best if n == BEST else n] for n in planned.sources), planned.seed)

    def best(self, experiment: Experiment) -> str:
        clean = experiment.clean(experiment.setup.targets)
        return max(clean, key=lambda name: clean[name].map.point)

    def run(self, journal: Journal) -> tuple[OnDataset, dict[str, Any], int]:
        """The figures, the pictures, and how many cells had work to do."""
        experiment = self.experiment(journal)
        targets = experiment.setup.targets
        best = self.best(experiment)
        cells = {planned: self.cell(planned, best) for planned in self.spec.cells}
        distinct = list(dict.fromkeys(cells.values()))
        computed = sum(not experiment.is_done(cell, targets) for cell in distinct)
        results = dict(zip(distinct, experiment.run(distinct, targets), strict=True))
        studies = {}
        pictures = {}
        for title, study in self.spec.studies.items():
            mine = list(dict.fromkeys(cells[planned] for planned in study.cells))
            studies[title] = StudyPart(show=list(study.show), cells=[distinct.index(cell) for cell in mine])
            pictured = [results[c] for c in mine if c.attack.eps == mine[0].attack.eps and c.seed == mine[0].seed]
            pictures[title] = _pictures(experiment, pictured, study.show)
        figures = OnDataset(
            dataset=experiment.setup.dataset_record(),
            models=experiment.setup.model_records(self.models.values()),
            clean={name: score.record() for name, score in experiment.clean(targets).items()},
            sizes=self._sizes(experiment),
            cells=[result.record() for result in results.values()],
            studies=studies,
        )
        return figures, pictures, computed

    def _sizes(self, experiment: Experiment) -> dict[str, Any]:
        def size(origin: Path | str, imgsz: int) -> dict[str, Any]:
            built = building.build(origin, experiment.dataset.names) if isinstance(origin, str) else None
            return size_of_network(built or checkpoints.load(Path(origin)).network, imgsz)

        sizes = {}
        clean = experiment.clean(list(self.models.values()))
        for name, model in self.models.items():
            if isinstance(detector := model.load(experiment.workers.device), YoloDetector):
                sizes[name] = experiment.kept(partial(size, Path(model.where), detector.imgsz), "size", model.identity)
                sizes[name] |= {"map": clean[name].accuracy.map, "map50": clean[name].accuracy.map50}
        for name in (name for name in self.spec.sizes if name not in sizes):
            sizes[name] = experiment.kept(partial(size, name, experiment.framing.imgsz), "size", name)
        return sizes

    def _open_models(self) -> None:
        for name in self.spec.models:
            training = self.trainings.get(name)
            paths = (kept_model(self._folder, training), training.cached_path) if training else ()
            if path := self.spec.files.get(name) or next(filter(Path.exists, paths), None):
                self.models[name] = self._setup.model(path, name)


def _pictures(experiment: Experiment, results: list[CellResult], show: tuple[str, ...]) -> dict[str, Any]:
    sources = {s.name for result in results for s in result.cell.sources}
    targets = experiment.setup.targets
    target = next((target for target in targets if target.name not in sources), targets[0])
    kinds = {"gallery": (gallery.under_each, _MOST_PANELS - 1), "surfaces": (gallery.surfaces, _MOST_SURFACES)}
    cells = [(result.cell.label, experiment.key_of(result.cell)) for result in results]
    return {
        kind: experiment.kept(partial(draw, experiment, results[:most], target), kind, cells, target.identity)
        for kind, (draw, most) in kinds.items()
        if kind in show
    }
