"""`advyolo evaluate`."""

from collections import defaultdict
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.commands.named import defences_in
from advyolo.core.errors import require
from advyolo.core.files import existing
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.predictions import read_results, spellings_in
from advyolo.datasets.reading import PROVENANCE
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import Score, score
from advyolo.engine.setup import Setup
from advyolo.engine.variants import CLEAN
from advyolo.metrics.outcomes import check_confidence
from advyolo.results.evaluation import Evaluation, TargetAccuracy, near_zero_warnings
from advyolo.settings.evaluate import EvaluateSettings
from advyolo.settings.groups import EngineSettings


@command(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Score targets on a dataset, clean or attacked. A target may also be a COCO results file (`.json`)."""
    check_confidence(settings.confidence)
    listed = [str(item) for item in settings.target if str(item).lower().endswith(".json")]
    files = list(map(existing, listed))
    models = [item for item in settings.target if str(item) not in listed]
    setup = Setup.open(
        settings.data,
        settings.keywords(EngineSettings),
        models,
        defences=defences_in(settings.defence),
        spellings=[name for file in files for name in spellings_in(file)],
    )
    dataset = setup.dataset
    if settings.detections:
        exports.check_folder(Path(settings.detections), dataset)
    require(dataset.labelled, f"{dataset.path}: has no labels to score against; `audit` can measure agreement there")
    names = [*(file.stem for file in files), *(model.name for model in setup.targets)]
    require(len(set(names)) == len(names), "a results file has the same stem as another target; rename it")

    scores = {}
    for file in files:
        scores[file.stem] = score(read_results(file, dataset, setup.origin), dataset, settings.confidence)
    scores |= _score_detectors(setup, settings)
    return Evaluation(**{name: _target_accuracy(scores[name], dataset, settings.confidence) for name in names})


def _score_detectors(setup: Setup, settings: EvaluateSettings) -> dict[str, Score]:
    """Run each detector on images framed for it alone, and write its detections if they were asked for."""
    by_framing = defaultdict(list)  # detectors that share a framing run together, so each image is decoded once
    for target in setup.targets:
        by_framing[setup.for_target(target).framing].append(target)
    scores: dict[str, Score] = {}
    to_export = []
    with Experiment.open(setup, None, {}, confidence=settings.confidence, resamples=0) as experiment:
        for targets in by_framing.values():
            framed = experiment.for_target(targets[0])
            scores |= framed.clean(targets)
            to_export += [(framed, CLEAN, target) for target in targets]
        if settings.detections:
            exports.write_detections(to_export, Path(settings.detections))
    return scores


def _target_accuracy(scored: Score, dataset: Dataset, confidence: float) -> TargetAccuracy:
    """Add to a target's accuracy the confidence, what the reader skipped, and a warning if its mAP is near zero."""
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    warnings = near_zero_warnings(scored.accuracy, attacked=(folder / PROVENANCE).is_file())
    return TargetAccuracy(**scored.accuracy, confidence=confidence, skipped=list(dataset.skipped), warnings=warnings)
