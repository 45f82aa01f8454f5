"""Running an audit's stages: the plan is told first, and each stage leaves a report."""

from collections.abc import Callable, Sequence
from typing import Any

from advyolo.auditing.auditing import Auditor, Stage
from advyolo.auditing.plan import Plan, SourceGroup
from advyolo.core.files import write
from advyolo.core.parsing import read_json
from advyolo.core.progress import log, roughly
from advyolo.engine import exports
from advyolo.engine.experiment import Experiment
from advyolo.engine.trained_models import BackgroundTrainer
from advyolo.results.audit_result import AuditResult, Invocation

Publish = Callable[[AuditResult, dict[str, Any]], None]


def run_audit(
    experiment: Experiment, plan: Plan, teams: Sequence[SourceGroup], said: Invocation, publish: Publish
) -> AuditResult:
    """Publish the result and the gallery after each stage that had work to do, and after the last.

    A finished result in the folder is replaced only by another.
    """
    with BackgroundTrainer.open(experiment.root, experiment.workers) as ahead:
        auditor = Auditor(experiment, plan, teams, ahead)
        result = _run_stages(experiment, list(auditor.stages()), said, publish)
    if plan.detections:
        exports.write_detections(experiment, auditor.scored(), plan.detections)
    return result


def _run_stages(experiment: Experiment, stages: list[Stage], said: Invocation, publish: Publish) -> AuditResult:
    earlier = experiment.root / "results.json"
    has_finished = earlier.exists() and not read_json(earlier).get("pending")
    told = list[str]()
    log.info("The plan takes %s here, less what is already done:", roughly(sum(stage.seconds for stage in stages)))
    for number, stage in enumerate(stages, 1):
        log.info("  %d. %s (%s)", number, stage.title, roughly(stage.seconds))
    for number, stage in enumerate(stages, 1):
        before = experiment.workers.batches_run
        auditor = stage.run()
        if experiment.workers.batches_run > before or number == len(stages):
            result = auditor.result(said, [later.title for later in stages[number:]])
            if not (result.pending and has_finished):
                write(experiment.root / "images.csv", exports.image_table(auditor.experiment, auditor.scored()))
                publish(result, auditor.gallery(result))
            if result.pending:
                where = (
                    "the finished report stays until the last"
                    if has_finished
                    else f"see {experiment.root / 'report.html'}"
                )
                log.info("Stage %d is done; %s", number, where)
                news = [f"{verdict.headline} {verdict.loss}" for verdict in result.verdicts.values()]
                for line in (line for line in news if line not in told):
                    log.info("  %s", line)
                told = news
    return result
