"""`advyolo harden`."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from advyolo.commands.audit import audit
from advyolo.commands.bases import base_weights
from advyolo.commands.calling import command
from advyolo.commands.named import conditions_in
from advyolo.core.errors import InputError, require
from advyolo.core.process import alone, is_leader
from advyolo.core.progress import log, roughly
from advyolo.core.runtime import pick_device
from advyolo.engine.compute.timing import Pace
from advyolo.engine.setup import Setup
from advyolo.judge import hardening as judge
from advyolo.judge.evidence import evidence_of
from advyolo.judge.measurement import AttackMeasurement
from advyolo.networks import checkpoints
from advyolo.results.audit_plan import AuditPlan
from advyolo.results.audit_result import AuditResult
from advyolo.results.hardening import Hardened, HeldOutRecord
from advyolo.settings.audit import AuditSettings
from advyolo.settings.groups import ReadingSettings
from advyolo.settings.harden import HardenSettings
from advyolo.training.hardening import recipes
from advyolo.training.hardening.job import Hardening, NothingHelps
from advyolo.training.hardening.weather import Weather
from advyolo.training.job import Training
from advyolo.training.recipe import Budget
from advyolo.training.sources import attacker_source

_ATTACKER_SHARE = 0.15  # of the hardening's epochs, for which the attacker hardens a source
_ATTACKED_COST = 2  # the time of an epoch with attacks, as a multiple of a plain one's


@command(HardenSettings)
def harden(settings: HardenSettings) -> Hardened:
    """Fine-tune a checkpoint against attacks, weather or both, then audit it beside the original in `OUT-audit`.

    If nothing helps within the clean accuracy that it may cost, no checkpoint is written, and `missed` says so.
    """
    weather = Weather(settings.sensor, tuple(conditions_in(settings.condition)))
    unseen = weather.unseen if settings.against_weather else []
    audit_settings = _audit_settings(settings, weather, unseen)
    setup = _open(settings)
    hardening = _hardening(settings, setup, weather)
    hardening.start()  # which refuses a model that cannot be trained
    if is_leader():
        _tell_plan(settings, hardening, setup, audit_settings)

    try:
        record = hardening.run(Path(settings.out), setup.workers.device)
    except NothingHelps as failure:
        fields = _fields(settings, failure.record)
        outcome = judge.nothing_helps(fields["held_out"], settings.against, settings.allowed_clean_drop)
        return Hardened(out=None, **fields, **outcome._asdict(), missed=[outcome.verdict])
    fields = {"out": str(settings.out), **_fields(settings, record)}
    if is_leader():
        log.info("wrote %s", settings.out)
    if not settings.audit or not is_leader():
        advice = f"To find out, run: {audit_settings.to_command()}"
        return Hardened(**fields, worked=None, verdict="It was not audited, so it is not shown to work.", advice=advice)

    with alone():
        result = _audited(audit_settings)
        original, hardened = (evidence_of(result, name) for name in result.clean)
        if settings.against_attacks:
            more = _attacks_from_hardened_source(settings, audit_settings, hardening, record["epochs"])
            hardened = replace(hardened, attacks=[*hardened.attacks, *more])
    comparisons = judge.compare(original, hardened, [spelling.partition(":")[0] for spelling in unseen])
    failed_checks = [name for name, passed in hardened.checks.items() if passed is False]
    outcome = judge.outcome(comparisons, settings.against, settings.allowed_clean_drop, failed_checks)
    return Hardened(
        **fields,
        **outcome._asdict(),
        audit=str(audit_settings.out),
        comparisons=comparisons,
        before=judge.maps(comparisons, "before"),
        after=judge.maps(comparisons, "after"),
        checks=result.checks,
    )


def _open(settings: HardenSettings) -> Setup:
    """Open the data and the model, and refuse what cannot be hardened or scored."""
    setup = Setup.open(
        settings.data,
        {**settings.keywords(ReadingSettings), "device": settings.device, "tile": settings.tile},
        [checkpoints.stored(settings.model)],
        settings.source,
        training=True,
        spellings=[name for base in settings.base for name in checkpoints.classes_in(base_weights(base))],
        sampled=True,
    )
    if setup.train_set is None:
        raise InputError(f"{settings.data}: needs labelled images to train on, and others to score on")
    return setup


def _hardening(settings: HardenSettings, setup: Setup, weather: Weather) -> Hardening:
    """Describe the training that these settings ask for."""
    assert setup.train_set is not None
    original = checkpoints.stored(settings.model)
    recipe, against = recipes.hardening(
        int(settings.eps) if settings.against_attacks else None,
        weather if settings.against_weather else None,
        Budget.given(settings.epochs, settings.minutes, settings.default_minutes),
        checkpoints.load(original).imgsz,
        settings.seed,
        settings.batch,
    )
    return Hardening(
        original,
        setup.train_set,
        recipe,
        tile=settings.tile,
        class_map=setup.origin.class_map,
        make_learner=against,
        max_clean_drop=settings.allowed_clean_drop,
    )


def _audit_settings(settings: HardenSettings, weather: Weather, unseen: list[str]) -> AuditSettings:
    """Describe the audit of both detectors, with the `unseen` conditions beside those that were trained on."""
    out = Path(settings.out)
    trained_on = settings.condition or dict.fromkeys(condition.name for condition in weather.conditions)
    return AuditSettings(
        settings.data,
        [settings.model, settings.out],
        out.with_name(f"{out.stem}-audit"),
        attacks=settings.against_attacks,
        eps=settings.eps if settings.against_attacks else (),
        source=settings.source,
        base=settings.base,
        conditions=settings.conditions,
        condition=[*trained_on, *unseen] if unseen else settings.condition,
        sensor=settings.sensor,
        tile=settings.tile,
        seed=settings.seed,
        device=settings.device,
        **settings.keywords(ReadingSettings),
    )


def _tell_plan(settings: HardenSettings, hardening: Hardening, setup: Setup, audit_settings: AuditSettings) -> None:
    """Say what will be done and how long it takes. Planning the audit also refuses now what that would refuse later."""
    budget = hardening.recipe.budget
    seconds = 60 * (budget.minutes or math.inf)
    if budget.epochs:
        cost = _ATTACKED_COST if settings.against_attacks else 1
        seconds = min(seconds, cost * Pace(setup.workers).training(hardening))
    aim = {"attacks": f"attacks within ε = {settings.eps:g}", "weather": "weather"}
    aim["both"] = f"{aim['attacks']} and weather"
    plan = (
        f"Plan: harden against {aim[settings.against]}, at a cost of at most {settings.allowed_clean_drop:.0%} of the "
        f"clean mAP, and write {settings.out}: {roughly(seconds)}."
    )
    if settings.audit:
        of_original = audit(**replace(audit_settings, target=settings.model, dry_run=True).keywords())
        assert isinstance(of_original, AuditPlan)
        plan += f" Then audit both detectors in {audit_settings.out}: {roughly(2 * of_original.seconds)}."
    log.info("%s", plan)


def _fields(settings: HardenSettings, record: dict[str, Any]) -> dict[str, Any]:
    """Give the fields of the result that are known once training has ended."""
    return {
        "seconds": record["seconds"],
        "epochs": record["epochs"],
        "steps": record["steps"],
        "against": settings.against,
        "eps": settings.eps if settings.against_attacks else None,
        "max_clean_drop": settings.allowed_clean_drop,
        "held_out": HeldOutRecord(**record["hardening"]),
    }


def _audited(settings: AuditSettings) -> AuditResult:
    """Run an audit as any user would."""
    result = audit(**settings.keywords())
    assert isinstance(result, AuditResult)
    return result


def _attacks_from_hardened_source(
    settings: HardenSettings, audit_settings: AuditSettings, hardening: Hardening, epochs: float
) -> Sequence[AttackMeasurement]:
    """Attack the result from a source that was hardened too, since hardened networks share their weaknesses.

    It is an audit of its own, because sources that are given together attack as one, and a plain source's far larger
    gradients would drown this one's. There are no attacks, but a warning, if no source can be hardened.
    """
    device = pick_device(settings.device)
    recipe = replace(hardening.recipe, budget=Budget(_ATTACKER_SHARE * epochs), seed=settings.seed + 1)
    against = replace(hardening.make_learner, weather=None)
    try:
        source = _plain_source(settings, hardening, device)
        training = Training(source, hardening.dataset, recipe, (), settings.tile, against, hardening.class_map)
        log.info("the attacker hardens a source too")
        training.run(training.cached_path, device)
    except InputError as error:
        log.warning("no attacker with a hardened source was tested: %s", error)
        return []
    transfer_alone = replace(
        audit_settings,
        target=settings.out,
        out=f"{audit_settings.out}-hardened-source",
        source=training.cached_path,
        base=(),
        knows="base",
        white_box=False,
        conditions=False,
        condition=(),
    )
    result = _audited(transfer_alone)
    (target,) = result.clean
    return evidence_of(result, target).attacks


def _plain_source(settings: HardenSettings, hardening: Hardening, device: torch.device) -> checkpoints.Stored:
    """Give the source that the attacker hardens: the first that was given, or else one that the audit has trained."""
    if settings.source:
        first = settings.source[0]
        require(isinstance(first, str | os.PathLike | torch.nn.Module), "the first --source is not a checkpoint")
        return checkpoints.stored(first)
    training = attacker_source(
        hardening.dataset,
        hardening.recipe.imgsz,
        tile=settings.tile,
        class_map=hardening.class_map,
        base=base_weights(settings.base[0]) if settings.base else None,
    )
    training.run(training.cached_path, device)
    return training.cached_path
