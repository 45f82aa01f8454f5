"""`advyolo audit`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from torch.nn import Module

from advyolo.attacks.parts import Attack
from advyolo.auditing.plan import Plan, SourceGroup, base_of, teams
from advyolo.auditing.running import run_audit
from advyolo.auditing.supplied import measured
from advyolo.commands.calling import as_list, command
from advyolo.commands.named import Named, attacks_in, conditions_in, defences_in
from advyolo.commands.spelling import invocation
from advyolo.conditions.condition import conditions_of
from advyolo.conditions.natural import KINDS
from advyolo.core.errors import require
from advyolo.core.files import PathLike, write_json
from advyolo.detectors.handles import ModelLike
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Options, Setup
from advyolo.metrics.outcomes import CONFIDENCE
from advyolo.networks import checkpoints
from advyolo.reports.audit_page import write_audit_report
from advyolo.results.audit_result import AuditResult, Invocation


@command
def audit(
    data: PathLike,
    target: ModelLike | Sequence[ModelLike],
    out: PathLike,
    *,
    source: ModelLike | Sequence[ModelLike] = (),
    base: PathLike | Module | Sequence[PathLike | Module] = (),
    knows: str = "weights",
    full: bool = False,
    attack: str | Attack | Sequence[str | Attack] = (),
    eps: float | Sequence[float] = (),
    steps: int | None = None,
    region: str | None = None,
    images_from: PathLike | Sequence[PathLike] = (),
    defence: Named | Sequence[Named] = (),
    condition: Named | Sequence[Named] = (),
    conditions: bool = True,
    white_box: bool = True,
    confidence: float = CONFIDENCE,
    max_asr: float | None = None,
    min_map: float | None = None,
    max_condition_asr: float | None = None,
    source_minutes: float | None = None,
    keep_images: bool = False,
    detections: PathLike | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> AuditResult:
    """Face each target with a ladder of attackers, write the run folder `out`, and return its results.json.

    Without a `source`, one is trained on the training split and kept for the next run; each `base` gives one more.
    `missed` says why the thresholds, if any were set, are not met against the attacker who `knows` that much.
    """
    given = dict(locals())
    require(as_list(target), "give at least one --target")
    require(conditions or not as_list(condition), "--condition and --no-conditions contradict each other")
    plan = replace(
        Plan.of(attacks_in(attack), as_list(eps), steps, white_box, full),
        conditions=conditions_of(conditions_in(condition) or list(KINDS) * conditions),
        detections=Path(detections) if detections else None,
        **{name: given[name] for name in ("knows", "seed", "region", "max_asr", "min_map", "max_condition_asr")},
    )
    bases = [*map(base_of, as_list(base))]
    spellings = [name for each in bases for name in checkpoints.classes_in(each)]
    trains = bool(plan.attacks and (bases or not as_list(source)))
    setup = Setup.open(data, options, as_list(target), as_list(source), defences_in(defence), trains, spellings)
    if plan.detections:
        exports.check_folder(plan.detections, setup.dataset, Path(out))
    plan = replace(plan, elsewhere=tuple(measured(folder, setup) for folder in as_list(images_from)))
    attackers = teams(setup, plan, bases, source_minutes)
    said = invocation(audit, given, setup)
    return write_audit(setup, plan, attackers, Path(out), said, confidence=confidence, keep_images=keep_images)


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
