"""`advyolo evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from advyolo.commands.calling import as_list, command
from advyolo.commands.named import Named, defences_in
from advyolo.core.errors import require
from advyolo.core.files import PathLike, existing
from advyolo.datasets.predictions import read_results, spellings_in
from advyolo.detectors.handles import ModelLike
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import score
from advyolo.engine.setup import Options, Setup
from advyolo.engine.variants import CLEAN
from advyolo.metrics.outcomes import CONFIDENCE, check_confidence
from advyolo.results.summaries import Evaluation


@command
def evaluate(
    data: PathLike,
    target: ModelLike | Sequence[ModelLike],
    *,
    defence: Named | Sequence[Named] = (),
    detections: PathLike | None = None,
    confidence: float = CONFIDENCE,
    **options: Unpack[Options],
) -> Evaluation:
    """Score targets on a dataset, clean or attacked. A target may also be a COCO results file (`.json`)."""
    require(given := as_list(target), "give at least one --target")
    check_confidence(confidence)
    listed = [item for item in given if str(item).lower().endswith(".json")]
    files = list(map(existing, listed))
    models = [item for item in given if item not in listed]
    spellings = [name for file in files for name in spellings_in(file)]
    setup = Setup.open(data, options, models, defences=defences_in(defence), spellings=spellings)
    dataset = setup.dataset
    if detections:
        exports.check_folder(Path(detections), dataset)
    require(dataset.labelled, f"{dataset.path}: has no labels to score against; `audit` can measure agreement there")
    names = [*(file.stem for file in files), *(model.name for model in setup.targets)]
    require(len(set(names)) == len(names), "a results file has the same stem as another target; rename it")
    scores = {file.stem: score(read_results(file, dataset, setup.origin), dataset, confidence) for file in files}
    sizes = {model: model.load(setup.workers.device).imgsz for model in setup.targets}
    for size in set(sizes.values()):  # each is scored at its own
        alike = replace(setup, targets=[model for model in sizes if sizes[model] == size])
        with Experiment.open(alike, None, {}, confidence=confidence, resamples=0) as experiment:
            scores |= experiment.clean(alike.targets)
            if detections:
                exports.write_detections(experiment, [(CLEAN, alike.targets)], Path(detections))
    for each in scores.values():
        each.accuracy["skipped"] = list(dataset.skipped)
    return Evaluation(**{name: scores[name].accuracy for name in names})
