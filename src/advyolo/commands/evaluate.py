"""`advyolo evaluate`."""

from collections import defaultdict
from pathlib import Path

from advyolo.commands.calling import command
from advyolo.commands.named import defences_in
from advyolo.core.errors import require
from advyolo.datasets.dataset import Dataset
from advyolo.datasets.predictions import separate_results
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
    """Score targets on a dataset, clean or attacked. A target may also be saved results: COCO's or DOTA's."""
    check_confidence(settings.confidence)
    saved, models = separate_results(settings.target)
    setup = Setup.open(
        settings.data,
        settings.keywords(EngineSettings),
        models,
        defences=defences_in(settings.defence),
        spellings=[name for results in saved for name in results.class_names],
    )
    dataset = setup.dataset
    if settings.detections:
        exports.check_folder(Path(settings.detections), dataset)
    require(dataset.labelled, f"{dataset.path}: has no labels to score against; `audit` can measure agreement there")
    names = [*(results.name for results in saved), *(model.name for model in setup.targets)]
    require(len(set(names)) == len(names), "a results file or folder has the same name as another target; rename it")

    scores = {}
    for results in saved:
        scores[results.name] = score(results.boxes(dataset, setup.origin), dataset, settings.confidence)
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
