"""Running an audit's stages: the plan is told first, and each stage leaves a whole report."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from advyolo.auditing import attacking, collection, run_folder, schedule
from advyolo.auditing.attackers.base import Attacker, Untested
from advyolo.auditing.preparation import Prepared, claim_of
from advyolo.auditing.schedule import Stage
from advyolo.auditing.target_audit import TargetAudit
from advyolo.core.progress import log, roughly
from advyolo.core.runtime import lane_count
from advyolo.engine import exports
from advyolo.engine.compute.workers import OutOfTime, Workers
from advyolo.engine.experiment import Experiment
from advyolo.engine.trained_models import BackgroundTrainer
from advyolo.results.audit_plan import AuditPlan, PlannedStage
from advyolo.results.audit_result import AuditResult

_CLOSING_SECONDS = 10  # of --minutes, for the imports before the audit and the last report after it
_SECONDS_BETWEEN_REPORTS = 15  # a quicker stage is reported with the next, since a report takes time too


def run_audit(prepared: Prepared, started: float, keep_earlier_report: bool) -> AuditResult:
    """Run what the audit's folder does not hold yet, and return the results. `--minutes` counts from `started`.

    There is a report after each stage, unless the earlier one is to be kept until the last.
    """
    settings = prepared.plan.settings
    folder = Path(settings.out)
    with _opened(prepared, folder) as (audits, trainer):
        stages = _not_yet_done(schedule.stages(audits, trainer), prepared.setup.workers)
        for audit in audits:  # however short the time, each target needs one figure
            audit.on(audit.experiment.sizes[0])
        deadline = started + 60 * settings.minutes - _CLOSING_SECONDS if settings.minutes else None
        with _until(deadline, prepared.setup.workers), suppress(OutOfTime):
            _announce(stages)
            last_report = started
            while stages:
                _start_training(audits, trainer, stages[0])
                stages[0].run()
                del stages[0]
                if stages and time.monotonic() - last_report >= _SECONDS_BETWEEN_REPORTS:
                    _report_progress(prepared, audits, stages, keep_earlier_report)
                    _announce(stages)
                    last_report = time.monotonic()
        for audit in audits:
            attacking.combine_all(audit)
        result = collection.audit_result(prepared, audits, cut_short=[stage.title for stage in stages])
        if settings.detections:
            exports.write_detections(collection.scored(audits), Path(settings.detections))
        _publish(folder, result, audits)
    return result.at(folder)


def plan_audit(prepared: Prepared) -> AuditPlan:
    """List the stages with the time that each still needs, without running any or making the folder."""
    folder = Path(prepared.plan.settings.out)
    has_earlier_run = folder.is_dir() and any(folder.iterdir())
    with (
        TemporaryDirectory() as scratch,
        _opened(prepared, folder if has_earlier_run else Path(scratch)) as (audits, trainer),
    ):
        stages = schedule.stages(audits, trainer)
        to_do = _not_yet_done(stages, prepared.setup.workers)
        planned = [
            PlannedStage(title=stage.title, done=stage not in to_do, seconds=stage.seconds() if stage in to_do else 0)
            for stage in stages
        ]
    seconds = sum(stage.seconds for stage in planned)
    return AuditPlan(images=len(prepared.setup.dataset), sampled=prepared.plan.samples, plan=planned, seconds=seconds)


@contextmanager
def _opened(prepared: Prepared, folder: Path) -> Iterator[tuple[list[TargetAudit], BackgroundTrainer]]:
    """Take the run folder, and yield each target's audit with the trainer of their sources."""
    plan, setup, _, _ = prepared
    options = {"confidence": plan.settings.confidence, "keep_images": plan.settings.keep_images}
    with (
        Experiment.open(setup, folder, claim_of(setup), **options) as experiment,
        BackgroundTrainer.open(experiment.root, experiment.workers) as trainer,
    ):
        yield _target_audits(prepared, experiment), trainer


def _target_audits(prepared: Prepared, experiment: Experiment) -> list[TargetAudit]:
    """Begin each target's audit, with the sources that the run folder already holds."""
    undefended = {target.name: target for target in prepared.setup.targets if not target.defence}
    audits = []
    for target, recruits in prepared.recruits.items():
        attackers = [each for each in recruits if isinstance(each, Attacker)]
        audit = TargetAudit(
            plan=prepared.plan,
            experiment=experiment.for_target(target),
            target=target,
            undefended=undefended[target.name.removesuffix(f"+{target.defence}") if target.defence else target.name],
            attackers=attackers,
            untested={each.knows: each for each in recruits if isinstance(each, Untested)},
            waiting=list(attackers),
        )
        for attacker in attackers:
            schedule.adopt_trained_source(audit, attacker)
        audits.append(audit)
    return audits


def _not_yet_done(stages: Sequence[Stage], workers: Workers) -> list[Stage]:
    """Take up all that an earlier run computed, and return the stages that have work left.

    Each is run with no time allowed, so it stops at the first image that the journal lacks.
    """
    left = []
    with _until(time.monotonic(), workers):
        for stage in stages:
            try:
                stage.run()
            except OutOfTime:
                left.append(stage)
    return left


@contextmanager
def _until(deadline: float | None, workers: Workers) -> Iterator[None]:
    """Within the block, let work that would go past the deadline raise OutOfTime."""
    workers.deadline = deadline
    try:
        yield
    finally:
        workers.deadline = None


def _start_training(audits: Sequence[TargetAudit], trainer: BackgroundTrainer, next_stage: Stage) -> None:
    """Start all the sources' trainings once one is needed, or sooner if there are cores to spare."""
    has_spare_cores = lane_count(audits[0].experiment.workers.device) > 2
    if next_stage.needs_training or has_spare_cores:
        attackers = [attacker for audit in audits for attacker in audit.waiting]
        trainer.start({each.trained_name: each.training for each in attackers if each.training})


def _announce(stages: Sequence[Stage]) -> None:
    """Tell what is left to do, and how long that will take at the pace measured so far."""
    if not stages:
        return
    seconds = [stage.seconds() for stage in stages]
    log.info("What is left of the plan takes %s here:", roughly(sum(seconds)))
    for stage, each in zip(stages, seconds, strict=True):
        log.info("  %s (%s)", stage.title, roughly(each))


def _report_progress(
    prepared: Prepared, audits: Sequence[TargetAudit], left: Sequence[Stage], keep_earlier_report: bool
) -> None:
    """Tell what is known so far, and write it as a report unless the folder's earlier one is to stay."""
    folder = Path(prepared.plan.settings.out)
    result = collection.audit_result(prepared, audits, pending=[stage.title for stage in left])
    if keep_earlier_report:
        log.info("So far (the earlier report stays until the end):")
    else:
        _publish(folder, result, audits)
        log.info("So far (see %s):", folder / "report.html")
    for verdict in result.verdicts.values():
        log.info("  %s %s", verdict.headline, verdict.loss)
    for in_weather in result.weather.values():
        log.info("  %s", " ".join([in_weather.headline, *in_weather.details]))


def _publish(folder: Path, result: AuditResult, audits: Sequence[TargetAudit]) -> None:
    run_folder.publish(folder, result, collection.pictures(audits), exports.image_table(collection.scored(audits)))
