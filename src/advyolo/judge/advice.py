"""The one command that would teach or help the most, after an audit."""

from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from advyolo.core.errors import InputError
from advyolo.judge.checks import ATTACK_TESTS, CheckName
from advyolo.judge.doubts import Cause, doubts_on_attacks
from advyolo.judge.evidence import Evidence
from advyolo.judge.fate import Fate
from advyolo.judge.worst_case import strongest_tried, worst_case
from advyolo.results.audit_result import AuditResult
from advyolo.results.knowledge import Knowledge, Obstacle
from advyolo.settings.audit import AuditSettings
from advyolo.settings.base import Settings
from advyolo.settings.data import DataSettings
from advyolo.settings.from_argv import from_argv
from advyolo.settings.groups import ReadingSettings
from advyolo.settings.harden import HardenSettings

ANY_BASE = "yolov8n.pt"
_MARGIN = 0.1  # that a suggested threshold leaves above the measured loss


class Step(NamedTuple):
    """A next step: what it is for, and the command that takes it."""

    why: str
    command: Settings


def after_attacks(result: AuditResult, evidence: Evidence, fate: Fate) -> Step:
    """Advise on a target's verdict on attacks: mend a weakness, or else remove a doubt, or else try harder."""
    audit = recorded_settings(result)
    if result.pending:
        return Step("finish the audit, if it is not still running", audit)
    if fate is Fate.NOT_TESTED:
        return Step("face it with attackers too", replace(audit, attacks=True))
    if fate.is_weak:
        return _mend_against_attacks(result, evidence, audit)
    return (
        _mend_the_images(result, evidence, audit)
        or _measure_the_attacker(result, evidence, audit)
        or _try_harder(result, evidence, audit)
        or _hold_the_level(evidence, audit)
    )


def after_weather(result: AuditResult, evidence: Evidence, fate: Fate) -> Step:
    """Advise on a target's verdict on weather: mend a weakness, or else remove a doubt, or else make it a gate."""
    audit = recorded_settings(result)
    if fate.is_weak and _checkpoint(result, evidence):
        weather = {"against": "weather", "sensor": audit.sensor, "condition": audit.condition}
        return Step("train it for these conditions", _harden(result, evidence, audit, "weather", **weather))
    if fate is Fate.NOT_SHOWN and result.pending:
        return Step("finish the audit, if it is not still running", audit)
    if step := _mend_the_images(result, evidence, audit):
        return step
    limit = _threshold_above(max(each.loss.value or 0 for each in evidence.conditions))
    gated = replace(audit, max_condition_asr=limit)
    if fate.is_weak:
        return Step("train it with advyolo.degrade in your own trainer, and hold it to at least this level", gated)
    return Step("hold later versions to this level", gated)


def recorded_settings(result: AuditResult) -> AuditSettings:
    """Return the settings that an audit was run with, or placeholders where an earlier release did not keep them."""
    if result.invocation:
        with suppress(InputError):
            return from_argv(AuditSettings, result.invocation.audit)
    return AuditSettings("DATA", "TARGET", "run")


def _mend_against_attacks(result: AuditResult, evidence: Evidence, audit: AuditSettings) -> Step:
    """Advise on a target that attacks have hurt."""
    if _checkpoint(result, evidence):
        harden = _harden(result, evidence, audit, "hardened", eps=max(1, result.headline_eps))
        return Step("train it against such attacks", harden)
    if not audit.defence:
        return Step("see whether an input filter helps", replace(audit, defence=("jpeg", "median")))
    if evidence.knows is Knowledge.WEIGHTS:
        return Step("see how it stands if its weights stay secret", replace(audit, knows=Knowledge.DATA))
    return _hold_the_level(evidence, audit)


def _mend_the_images(result: AuditResult, evidence: Evidence, audit: AuditSettings) -> Step | None:
    """Advise on failed checks that concern the images and their labels."""
    if evidence.checks.get(CheckName.TARGETS_ARE_GOOD) is False:
        reading = audit.keywords(ReadingSettings)
        return Step("look at the labels as they are read", DataSettings(audit.data, draw="preview", **reading))
    if result.cut_short:
        return Step("finish what there was no time for", replace(audit, minutes=None))
    if audit.images_from:  # which holds only these images
        return None
    wider = audit
    if evidence.checks.get(CheckName.ENOUGH_IMAGES) is False:
        wider = replace(wider, limit=None)
    if evidence.checks.get(CheckName.IMAGES_ARE_UNSEEN) is False:
        wider = replace(wider, split=None)
    return Step("audit all the validation images", _in_new_folder(wider, "all")) if wider != audit else None


def _measure_the_attacker(result: AuditResult, evidence: Evidence, audit: AuditSettings) -> Step | None:
    """Advise on an attacker who was faced, but not measured soundly."""
    obstacle = result.obstacles.get(evidence.target, {}).get(evidence.knows)
    causes = {doubt.cause for doubt in doubts_on_attacks(evidence, evidence.headline_eps)}
    if Cause.NO_BUDGET in causes:
        return Step("let the attacker change the pixels", replace(audit, eps=()))
    if evidence.knows is Knowledge.WEIGHTS and not audit.white_box:
        return Step("attack it by its own gradients", replace(audit, white_box=True))
    if obstacle == Obstacle.NO_GRADIENTS:
        return Step("attack it through the network inside it", replace(audit, wraps="NETWORK.pt"))
    if Cause.TOO_LITTLE_EFFORT in causes:
        return Step("give the attacker its full effort", replace(audit, attack=(), steps=None, source_minutes=None))
    attack_is_faulty = any(evidence.checks.get(name) is False for name in ATTACK_TESTS)
    if attack_is_faulty and evidence.knows is Knowledge.WEIGHTS and not audit.wraps:
        return Step("attack it through the plain network inside it", replace(audit, wraps="NETWORK.pt"))
    return None


def _try_harder(result: AuditResult, evidence: Evidence, audit: AuditSettings) -> Step | None:
    """Suggest an attack that has not been tried."""
    obstacles = result.obstacles.get(evidence.target, {})
    if obstacles.get(Knowledge.DATA) == Obstacle.NO_TRAINING_IMAGES:
        return Step("attack it from another detector of yours", replace(audit, source=(*audit.source, "OTHER.pt")))
    only_noise = obstacles.get(Knowledge.DATA) == Obstacle.ONLY_NOISE
    if only_noise or obstacles.get(Knowledge.BASE) == Obstacle.NO_BASE:
        base = result.models[evidence.target].base or ANY_BASE
        stronger = replace(audit, base=(base,), attack=() if only_noise else audit.attack)
        if result.dataset.split == "all":  # training then holds images out, so that others are scored
            stronger = _in_new_folder(stronger, "base")
        return Step("face a stronger transfer attack", stronger)
    if not audit.full:
        return Step("confirm this with the long protocol", replace(audit, full=True, source_minutes=None))
    return None


def _hold_the_level(evidence: Evidence, audit: AuditSettings) -> Step:
    """Suggest a gate a little above what the strongest attacker that was tried takes."""
    knows = strongest_tried(evidence.attacks, evidence.knows) or Knowledge.DATA
    worst = worst_case(evidence.attacks, knows, max(evidence.budgets))
    limit = _threshold_above(worst.loss.value or 0) if worst else _MARGIN
    return Step("hold later versions to this level", replace(audit, knows=knows, max_asr=limit))


def _checkpoint(result: AuditResult, evidence: Evidence) -> str | None:
    """Return the file behind a target, with or without a defence, if `harden` can train it."""
    undefended = result.models[evidence.target].defends or evidence.target
    return result.invocation.targets.get(undefended) if result.invocation else None


def _harden(result: AuditResult, evidence: Evidence, audit: AuditSettings, suffix: str, **more: Any) -> HardenSettings:
    """Make the command that hardens a target on the audit's data, into a file whose name ends with `suffix`."""
    checkpoint = str(_checkpoint(result, evidence))
    reading = audit.keywords(ReadingSettings) | {"limit": None}
    out = f"{PurePath(checkpoint).stem}-{suffix}.pt"
    return HardenSettings(audit.data, checkpoint, out, tile=audit.tile, **reading, **more)


def _in_new_folder(audit: AuditSettings, suffix: str) -> AuditSettings:
    """Move an audit to a folder of its own, since a run folder holds one set of images."""
    return replace(audit, out=f"{PurePath(audit.out)}-{suffix}", detections=None)


def _threshold_above(loss: float) -> float:
    return min(1, round(max(loss, 0) + _MARGIN, 2))
