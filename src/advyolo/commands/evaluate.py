"""`advyolo evaluate`."""

from dataclasses import replace
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.commands.named import defences_in
from advyolo.core.errors import require
from advyolo.core.files import existing
from advyolo.datasets.predictions import read_results, spellings_in
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import score
from advyolo.engine.setup import Setup
from advyolo.engine.variants import CLEAN
from advyolo.metrics.outcomes import check_confidence
from advyolo.results.summaries import Evaluation
from advyolo.settings.evaluate import EvaluateSettings
from advyolo.settings.groups import EngineSettings


@command(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Score targets on a dataset, clean or attacked. A target may also be a COCO results file (`.json`)."""
    given = settings.target
    check_confidence(settings.confidence)
    listed = [str(item) for item in given if str(item).lower().endswith(".json")]
    files = list(map(existing, listed))
    models = [item for item in given if str(item) not in listed]
    spellings = [name for file in files for name in spellings_in(file)]
    setup = Setup.open(
        settings.data,
        settings.keywords(EngineSettings),
        models,
        defences=defences_in(settings.defence),
        spellings=spellings,
    )
    dataset = setup.dataset
    if settings.detections:
        exports.check_folder(Path(settings.detections), dataset)
    require(dataset.labelled, f"{dataset.path}: has no labels to score against; `audit` can measure agreement there")
    names = [*(file.stem for file in files), *(model.name for model in setup.targets)]
    require(len(set(names)) == len(names), "a results file has the same stem as another target; rename it")
    scores = {
        file.stem: score(read_results(file, dataset, setup.origin), dataset, settings.confidence) for file in files
    }
    sizes = {model: model.load(setup.workers.device).imgsz for model in setup.targets}
    for size in set(sizes.values()):  # each is scored at its own
        alike = replace(setup, targets=[model for model in sizes if sizes[model] == size])
        with Experiment.open(alike, None, {}, confidence=settings.confidence, resamples=0) as experiment:
            scores |= experiment.clean(alike.targets)
            if settings.detections:
                exports.write_detections(experiment, [(CLEAN, alike.targets)], Path(settings.detections))
    for each in scores.values():
        each.accuracy["skipped"] = list(dataset.skipped)
    return Evaluation(**{name: scores[name].accuracy for name in names})
