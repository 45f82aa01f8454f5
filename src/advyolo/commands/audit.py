"""`advyolo audit`."""

import time
from pathlib import Path

from advyolo.auditing import run_folder
from advyolo.auditing.plan import Plan
from advyolo.auditing.preparation import Prepared, prepare
from advyolo.auditing.running import plan_audit, run_audit
from advyolo.commands.bases import base_weights
from advyolo.commands.calling import command
from advyolo.commands.named import attacks_in, conditions_in, defences_in
from advyolo.conditions.condition import conditions_of
from advyolo.results.audit_plan import AuditPlan
from advyolo.results.audit_result import AuditResult
from advyolo.settings.audit import AuditSettings


@command(AuditSettings)
def audit(settings: AuditSettings) -> AuditResult | AuditPlan:
    """Measure each target under weather and under attackers, write the run folder `out`, and return its results.json.

    Without a `source`, one is trained on the training split and kept for the next run; each `base` gives one more.
    `missed` says why the thresholds, if any were set, are not met. With `dry_run`, only the plan is returned.
    """
    started = time.monotonic()
    if settings.dry_run:
        return plan_audit(_prepared(settings))
    with run_folder.superseding(Path(settings.out)) as earlier_run_had_finished:
        return run_audit(_prepared(settings), started, keep_earlier_report=earlier_run_had_finished)


def _prepared(settings: AuditSettings) -> Prepared:
    """Resolve the names in the settings, and open all that the audit needs."""
    plan = Plan(
        settings,
        named_attacks=attacks_in(settings.attack),
        conditions=conditions_of(conditions_in(settings.condition), settings.sensor if settings.conditions else None),
        bases=[base_weights(base) for base in settings.base] if settings.attacks else [],
    )
    return prepare(plan, defences_in(settings.defence))
