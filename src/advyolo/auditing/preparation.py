"""Opening all that an audit needs, so that bad input is refused before any work and before the folder is made."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from advyolo.auditing import attackers
from advyolo.auditing.attackers.base import Attacker, Brief, Untested
from advyolo.auditing.plan import Plan
from advyolo.core.classes import positions
from advyolo.core.errors import require, unknown
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.handles import Model
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.engine import exports
from advyolo.engine.setup import Setup
from advyolo.judge.gate import EVERY_CLASS
from advyolo.networks import checkpoints
from advyolo.results.audit_result import Invocation
from advyolo.settings.audit import AuditSettings
from advyolo.settings.groups import EngineSettings


class Prepared(NamedTuple):
    """An audit that is ready to run. `recruits` has each target's attackers, and why others cannot be tested."""

    plan: Plan
    setup: Setup
    recruits: dict[Model, list[Attacker | Untested]]
    invocation: Invocation


def prepare(plan: Plan, defences: Sequence[str | Callable[..., Any]]) -> Prepared:
    """Open the data and the models, and recruit each target's attackers."""
    settings = plan.settings
    setup = Setup.open(
        settings.data,
        settings.keywords(EngineSettings),
        settings.target,
        settings.source,
        defences,
        training=bool(plan.transfer_attacks and (plan.bases or not settings.source)),
        spellings=[name for base in plan.bases for name in checkpoints.classes_in(base)],
        sampled=plan.samples,
    )
    if settings.detections:
        exports.check_folder(Path(settings.detections), setup.dataset, Path(settings.out))
    plan = replace(plan, min_recall=_min_recall(settings, setup.dataset))
    if settings.attacks:
        setup = replace(setup, targets=_with_networks_inside(settings, setup))
    recruits = {
        target: _recruit(Brief(plan, setup.for_target(target), target, setup.targets)) for target in setup.targets
    }
    return Prepared(plan, setup, recruits, Invocation(audit=settings.to_argv(), targets=_hardenable(settings, setup)))


def claim_of(setup: Setup) -> dict[str, Any]:
    """Return all that a later audit in the same folder must share. Without labels, the classes are its targets'."""
    dataset = setup.dataset if setup.dataset.labelled else replace(setup.dataset, names=())
    return {"command": "audit", "data": dataset.digest}


def _recruit(brief: Brief) -> list[Attacker | Untested]:
    if not brief.plan.settings.attacks:
        return []
    return [recruited for recruit in attackers.KINDS for recruited in recruit(brief)]


def _min_recall(settings: AuditSettings, dataset: Dataset) -> dict[str, float]:
    """Return the thresholds on recall, with each class spelt as the dataset spells it."""
    thresholds = {}
    for name, share in settings.min_recalls.items():
        if name is None:
            thresholds[EVERY_CLASS] = share
            continue
        (index,) = positions([name], dataset.names)
        if index < 0:
            raise unknown("class", name, dataset.names)
        spelling = dataset.names[index]
        require(dataset.counts[spelling] or not dataset.labelled, f"--min-recall: no audited image holds a {spelling}")
        thresholds[spelling] = share
    return thresholds


def _with_networks_inside(settings: AuditSettings, setup: Setup) -> list[Model]:
    """Give the targets that lack gradients those of the network inside them: `--wraps`, or a source that they run.

    If every target has gradients of its own, `--wraps` replaces them all.
    """
    without_gradients = [target for target in setup.targets if not setup.has_gradients(target)]
    inside: dict[Model, Model] = {}
    if settings.wraps is not None:
        network = setup.model(settings.wraps, "the network of --wraps")
        require(setup.has_gradients(network), f"{network.where}: has no gradients, so --wraps cannot attack through it")
        inside = dict.fromkeys(without_gradients or setup.targets, network)
    elif settings.white_box:
        for target in without_gradients:
            bare = replace(target, defence=None)
            running = [each for each in setup.sources if bare.runs(each, setup.dataset, setup.workers.device)]
            if running:
                inside[target] = running[0]
    return [target.wrapping(inside[target], setup.dataset) if target in inside else target for target in setup.targets]


def _hardenable(settings: AuditSettings, setup: Setup) -> dict[str, str]:
    """Map each target that `harden` can train on this data to its path, as the user gave it."""
    if not setup.dataset.labelled or len(setup.dataset.every_image) < 2:
        return {}
    given = [os.fspath(target) for target in settings.target if isinstance(target, str | os.PathLike)]
    paths = {Path(path).resolve(): path for path in given}
    found = {}
    for target in setup.targets:
        detector = target.load(setup.workers.device)
        path = paths.get(Path(target.where).resolve())
        if path and isinstance(detector, YoloDetector) and not detector.runner.stretches:
            found[target.name] = path
    return found
