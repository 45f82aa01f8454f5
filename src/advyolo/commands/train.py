"""`advyolo train`."""

from dataclasses import replace
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.core.errors import require
from advyolo.core.process import is_leader
from advyolo.core.runtime import pick_device
from advyolo.datasets.keywords import dataset_reader
from advyolo.detectors.handles import stored_or_fetched
from advyolo.engine.compute.workers import Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup, tell_skipped
from advyolo.networks import building, checkpoints
from advyolo.results.summaries import Scored, Trained
from advyolo.settings.groups import ReadingSettings
from advyolo.settings.train import TrainSettings
from advyolo.training.job import Training
from advyolo.training.trainer import Budget, Recipe

DEFAULT_MINUTES = 10


@command(TrainSettings)
def train(settings: TrainSettings) -> Trained:
    """Train a named model, from scratch or from `weights`, or go on from a checkpoint; then score it.

    The same call resumes after a kill. `limit` bounds the training and the validation images alike.
    """
    budget = Budget(
        settings.epochs, DEFAULT_MINUTES if settings.minutes is None and settings.epochs is None else settings.minutes
    )
    donors = tuple(map(stored_or_fetched, settings.weights))
    start = (
        building.canonical(str(settings.model))
        if building.is_name(settings.model)
        else checkpoints.stored(settings.model)
    )
    require(not donors or isinstance(start, str), "--weights goes with a model's name, not with a checkpoint")
    recipe = Recipe(
        budget,
        settings.imgsz or (640 if isinstance(start, str) else checkpoints.load(start).imgsz),
        settings.seed,
        settings.batch,
    )
    source = dataset_reader(settings.data, settings.keywords(ReadingSettings))
    train_set, scored = source.open_for_training(settings.split, settings.limit, settings.limit)
    theirs = (name for each in (start, *donors) if not isinstance(each, str) for name in checkpoints.classes_in(each))
    source.class_map.check_used([*train_set.spellings, *theirs])
    tell_skipped(train_set, scored)
    scored.verify()
    record = Training(start, train_set, recipe, donors, settings.tile, None, source.class_map).run(
        Path(settings.out), pick_device(settings.device)
    )
    effort = Trained(out=str(settings.out), **{key: record[key] for key in ("seconds", "epochs", "steps")})
    if not is_leader():
        return effort
    setup = Setup(source, {"tile": settings.tile}, Workers({"device": settings.device}), scored, None, [], [])
    with Experiment.open(
        replace(setup, targets=[setup.model(settings.out, "trained")]), None, {}, resamples=0
    ) as experiment:
        accuracy = experiment.clean(experiment.setup.targets)["trained"].accuracy
    skipped = list(dict.fromkeys(train_set.skipped + scored.skipped))
    return Scored(**effort, map=accuracy.map, map50=accuracy.map50, split=scored.split, skipped=skipped)
