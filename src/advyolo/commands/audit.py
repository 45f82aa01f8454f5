"""`advyolo audit`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from advyolo.auditing.plan import Plan, SourceGroup, base_of, teams
from advyolo.auditing.running import run_audit
from advyolo.auditing.supplied import measured
from advyolo.commands.calling import command
from advyolo.commands.named import attacks_in, conditions_in, defences_in
from advyolo.conditions.condition import conditions_of
from advyolo.core.files import write_json
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.networks import checkpoints
from advyolo.reports.audit_page import write_audit_report
from advyolo.results.audit_result import AuditResult, Invocation
from advyolo.settings.audit import AuditSettings
from advyolo.settings.groups import EngineSettings, ReadingSettings
from advyolo.settings.to_argv import words


@command(AuditSettings)
def audit(settings: AuditSettings) -> AuditResult:
    """Face each target with a ladder of attackers, write the run folder `out`, and return its results.json.

    Without a `source`, one is trained on the training split and kept for the next run; each `base` gives one more.
    `missed` says why the thresholds, if any were set, are not met against the attacker who `knows` that much.
    """
    plan = replace(
        Plan.of(attacks_in(settings.attack), settings.eps, settings.steps, settings.white_box, settings.full),
        conditions=conditions_of(conditions_in(settings.condition), settings.sensor if settings.conditions else None),
        detections=Path(settings.detections) if settings.detections else None,
        **{
            name: getattr(settings, name)
            for name in ("knows", "seed", "region", "max_asr", "min_map", "max_condition_asr")
        },
    )
    bases = [*map(base_of, settings.base)]
    spellings = [name for each in bases for name in checkpoints.classes_in(each)]
    trains = bool(plan.attacks and (bases or not settings.source))
    setup = Setup.open(
        settings.data,
        settings.keywords(EngineSettings),
        settings.target,
        settings.source,
        defences_in(settings.defence),
        trains,
        spellings,
    )
    if plan.detections:
        exports.check_folder(plan.detections, setup.dataset, Path(settings.out))
    plan = replace(plan, elsewhere=tuple(measured(folder, setup) for folder in settings.images_from))
    attackers = teams(setup, plan, bases, settings.source_minutes)
    said = invocation(settings, setup)
    return write_audit(
        setup,
        plan,
        attackers,
        Path(settings.out),
        said,
        confidence=settings.confidence,
        keep_images=settings.keep_images,
    )


def invocation(settings: AuditSettings, setup: Setup) -> Invocation:
    """Record the command's words, those that say how the data is read, and the targets that can be hardened."""
    paths = [os.fspath(each) for each in settings.target if isinstance(each, str | os.PathLike)]
    files = {Path(path).resolve(): path for path in paths}
    can_train = setup.dataset.labelled and len(setup.dataset.every_image) > 1
    trainable = {}
    for model in setup.targets:
        detector = model.load(setup.workers.device)
        path = files.get(Path(model.where).resolve())
        if can_train and path and isinstance(detector, YoloDetector) and not detector.runner.stretches:
            trainable[model.name] = path
    names = {"data", "tile", *settings.keywords(ReadingSettings)}
    reading = [(field, value) for field, value in settings.given() if field.name in names]
    return Invocation(audit=settings.to_argv(), data=words("data", reading)[1:], targets=trainable)


def claimed(setup: Setup) -> dict[str, Any]:
    """All that a later audit in the same folder must share. Without labels, the classes are its targets'."""
    dataset = setup.dataset if setup.dataset.labelled else replace(setup.dataset, names=())
    return {"command": "audit", "data": dataset.digest}


def write_audit(
    setup: Setup, plan: Plan, attackers: Sequence[SourceGroup], folder: Path, said: Invocation, **how: Any
) -> AuditResult:
    with Experiment.open(setup, folder, claimed(setup), **how) as experiment:
        return run_audit(experiment, plan, attackers, said, partial(_publish, folder)).at(folder)


def _publish(folder: Path, result: AuditResult, gallery: dict[str, Any]) -> None:
    write_json(folder / "gallery.json", gallery)
    write_json(folder / "results.json", result)
    write_audit_report(folder, result)
