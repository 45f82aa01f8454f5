"""`advyolo train`."""

from dataclasses import replace
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.process import is_leader
from advyolo.core.progress import log
from advyolo.core.tables import Number
from advyolo.datasets.keywords import dataset_reader
from advyolo.detectors.handles import stored_or_fetched
from advyolo.engine.compute.workers import Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup, tell_skipped
from advyolo.networks import building, checkpoints
from advyolo.networks.checkpoints import Stored
from advyolo.results.measures import Accuracy
from advyolo.results.summaries import Trained
from advyolo.results.training import TrainResult
from advyolo.settings.groups import ReadingSettings
from advyolo.settings.train import DEFAULT_MINUTES, TrainSettings
from advyolo.training.job import Training
from advyolo.training.recipe import Budget, Recipe, fine_tuning


@command(TrainSettings)
def train(settings: TrainSettings) -> Trained:
    """Train a named model, from scratch or from `weights`, or go on from a checkpoint; then score it.

    The same call resumes after a kill. `limit` bounds the training and the validation images alike.
    """
    budget = Budget.given(settings.epochs, settings.minutes, DEFAULT_MINUTES)
    donors = tuple(map(stored_or_fetched, settings.weights))
    model: str | Stored
    if building.is_name(settings.model):
        model = building.canonical(str(settings.model))
        recipe = Recipe(budget, settings.imgsz or 640, settings.seed, settings.batch)
        given_weights = donors
    else:
        require(not donors, "--weights goes with a model's name, not with a checkpoint")
        model = checkpoints.stored(settings.model)
        recipe = fine_tuning(budget, settings.imgsz or checkpoints.load(model).imgsz, settings.seed, settings.batch)
        given_weights = (model,)

    reader = dataset_reader(settings.data, settings.keywords(ReadingSettings))
    train_set, val_set = reader.open_for_training(settings.split, settings.limit, settings.limit)
    model_classes = [name for weights in given_weights for name in checkpoints.classes_in(weights)]
    reader.class_map.check_used([*train_set.spellings, *model_classes])
    require(any(train_set.counts.values()), f"{train_set.path}: its training images hold no objects to learn")
    tell_skipped(train_set, val_set)
    val_set.verify()
    workers = Workers({"device": settings.device})
    setup = Setup(reader, {"tile": settings.tile, "imgsz": recipe.imgsz}, workers, val_set, None, [], [])

    before = None
    if not isinstance(model, str) and is_leader():
        before = _accuracy(setup, model)
        log.info("before training, on split %s: mAP %s", val_set.split, Number(before.map))
    training = Training(model, train_set, recipe, donors, settings.tile, class_map=reader.class_map)
    record = training.run(Path(settings.out), workers.device)
    effort = Trained(out=str(settings.out), seconds=record["seconds"], epochs=record["epochs"], steps=record["steps"])
    if not is_leader():
        return effort

    after = _accuracy(setup, Path(settings.out))
    return TrainResult(
        **effort,
        map=after.map,
        map50=after.map50,
        map_before=before.map if before else None,
        map50_before=before.map50 if before else None,
        split=val_set.split,
        skipped=list(dict.fromkeys(train_set.skipped + val_set.skipped)),
    )


def _accuracy(setup: Setup, weights: Stored) -> Accuracy:
    """Score a detector on the set-up's clean images."""
    setup = replace(setup, targets=[setup.model(weights, "detector")])
    with Experiment.open(setup, None, {}, resamples=0) as experiment:
        return experiment.clean(setup.targets)["detector"].accuracy
