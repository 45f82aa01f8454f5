"""`advyolo harden`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from advyolo.auditing.plan import Plan, base_of, teams
from advyolo.commands.audit import claimed, invocation, write_audit
from advyolo.commands.calling import command
from advyolo.conditions.condition import conditions_of
from advyolo.core.errors import InputError, require
from advyolo.core.process import alone, is_leader
from advyolo.detectors.handles import Model, open_models
from advyolo.engine.setup import Setup
from advyolo.engine.store.journal import check_claim
from advyolo.networks import checkpoints
from advyolo.results.audit_result import Hardened, worst_cell
from advyolo.results.summaries import Trained
from advyolo.settings.audit import AuditSettings
from advyolo.settings.groups import ReadingSettings
from advyolo.settings.harden import HardenSettings
from advyolo.training.hardening import Hardener
from advyolo.training.job import Training
from advyolo.training.muon import Optimisers
from advyolo.training.recipe import Budget, Recipe

DEFAULT_MINUTES = 20
_ATTACKER_SHARE = 0.15  # of the hardening's epochs


@command(HardenSettings)
def harden(settings: HardenSettings) -> Trained:
    """Fine-tune a checkpoint against attacks, then audit it beside the original in the folder `OUT-audit`."""
    original = checkpoints.stored(settings.model)
    hardened = Path(settings.out)
    hardener = Hardener(settings.eps)
    require(settings.eps > 0, "--eps must be above 0")
    folder = hardened.with_name(f"{hardened.stem}-audit")
    budget = Budget(
        settings.epochs, DEFAULT_MINUTES if settings.minutes is None and settings.epochs is None else settings.minutes
    )
    recipe = Recipe(budget, checkpoints.load(original).imgsz, settings.seed, settings.batch, optimisers=Optimisers(0.008, 0.0016))
    plan = replace(
        Plan.of((), [settings.eps], None, white_box=True, full=False),
        seed=settings.seed,
        conditions=conditions_of([], settings.sensor if settings.conditions else None),
    )
    setup = Setup.open(
        settings.data,
        {**settings.keywords(ReadingSettings), "device": settings.device, "tile": settings.tile},
        [original],
        settings.source,
        training=True,
    )
    if setup.train_set is None:
        raise InputError(f"{settings.data}: needs labelled images to train on, and others to score on")
    attackers = teams(setup, plan, [*map(base_of, settings.base)], None)
    check_claim(folder, claimed(setup))
    training = Training(original, setup.train_set, recipe, (), settings.tile, hardener, setup.origin.class_map)
    record = training.run(hardened, setup.workers.device)
    effort = Trained(out=str(settings.out), **{key: record[key] for key in ("seconds", "epochs", "steps")})
    if not is_leader():
        return effort
    # The attacker hardens a source too, since hardened networks share their weaknesses, as plain ones do.
    copying = replace(
        training, recipe=replace(recipe, budget=Budget(_ATTACKER_SHARE * effort.epochs), seed=settings.seed + 1)
    )
    plan = replace(plan, hardened=partial(_hardened_source, copying))
    asked = AuditSettings(
        settings.data,
        [settings.model, settings.out],
        folder,
        source=settings.source,
        base=settings.base,
        eps=settings.eps,
        seed=settings.seed,
        conditions=settings.conditions,
        **setup.options,
    )
    both = replace(setup, targets=open_models([original, hardened], setup.workers.device, setup.origin.class_map))
    said = invocation(asked, both)
    said.targets.clear()  # neither is to be hardened again
    with alone():
        result = write_audit(both, plan, attackers, folder, said)
    before, after = (
        {
            "map": result.clean[name].map,
            "transfer_map": worst_cell(result.cells, name, "base", result.headline_eps).scores[name].map,
            "white_box_map": result.worst(name).scores[name].map,
            "conditions_map": result.tolerance[name].mean_map if settings.conditions else None,
        }
        for name in result.clean
    )
    return Hardened(**effort, eps=settings.eps, before=before, after=after, audit=str(folder), checks=result.checks)


def _hardened_source(copying: Training, source: Model) -> Training | None:
    """None for a source that cannot be trained here."""
    if isinstance(source.origin, Path):
        with suppress(InputError):
            (training := replace(copying, model=source.origin)).start()
            return training
    return None
