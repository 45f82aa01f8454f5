"""`advyolo train`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from torch.nn import Module

from advyolo.commands.calling import as_list, command
from advyolo.core.errors import require
from advyolo.core.files import PathLike
from advyolo.core.process import is_leader
from advyolo.core.runtime import pick_device
from advyolo.datasets.keywords import DataOptions, dataset_reader
from advyolo.detectors.handles import stored_or_fetched
from advyolo.engine.compute.workers import Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup, tell_skipped
from advyolo.networks import building, checkpoints
from advyolo.results.summaries import Scored, Trained
from advyolo.training.job import Training
from advyolo.training.trainer import Budget, Recipe

DEFAULT_MINUTES = 10


@command
def train(
    data: PathLike,
    model: PathLike | Module,
    out: PathLike,
    *,
    minutes: float | None = None,
    epochs: float | None = None,
    weights: PathLike | Module | Sequence[PathLike | Module] = (),
    imgsz: int | None = None,
    tile: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    batch: int | None = None,
    **options: Unpack[DataOptions],
) -> Trained:
    """Train a named model, from scratch or from `weights`, or go on from a checkpoint; then score it.

    The same call resumes after a kill. `limit` bounds the training and the validation images alike.
    """
    budget = Budget(epochs, DEFAULT_MINUTES if minutes is None and epochs is None else minutes)
    donors = tuple(map(stored_or_fetched, as_list(weights)))
    start = building.canonical(str(model)) if building.is_name(model) else checkpoints.stored(model)
    require(not donors or isinstance(start, str), "--weights goes with a model's name, not with a checkpoint")
    recipe = Recipe(budget, imgsz or (640 if isinstance(start, str) else checkpoints.load(start).imgsz), seed, batch)
    source = dataset_reader(data, options)
    train_set, scored = source.open_for_training(options.get("split"), options.get("limit"), options.get("limit"))
    theirs = (name for each in (start, *donors) if not isinstance(each, str) for name in checkpoints.classes_in(each))
    source.class_map.check_used([*train_set.spellings, *theirs])
    tell_skipped(train_set, scored)
    scored.verify()
    record = Training(start, train_set, recipe, donors, tile, None, source.class_map).run(
        Path(out), pick_device(device)
    )
    effort = Trained(out=str(out), **{key: record[key] for key in ("seconds", "epochs", "steps")})
    if not is_leader():
        return effort
    setup = Setup(source, {"tile": tile}, Workers({"device": device}), scored, None, [], [])
    with Experiment.open(replace(setup, targets=[setup.model(out, "trained")]), None, {}, resamples=0) as experiment:
        accuracy = experiment.clean(experiment.setup.targets)["trained"].accuracy
    skipped = list(dict.fromkeys(train_set.skipped + scored.skipped))
    return Scored(**effort, map=accuracy.map, map50=accuracy.map50, split=scored.split, skipped=skipped)
