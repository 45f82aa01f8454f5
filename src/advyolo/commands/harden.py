"""`advyolo harden`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from torch.nn import Module

from advyolo.auditing.plan import Plan, base_of, teams
from advyolo.commands.audit import audit, claimed, write_audit
from advyolo.commands.calling import as_list, command
from advyolo.commands.spelling import invocation
from advyolo.conditions.condition import conditions_of
from advyolo.conditions.natural import KINDS
from advyolo.core.errors import InputError, require
from advyolo.core.files import PathLike
from advyolo.core.process import alone, is_leader
from advyolo.datasets.keywords import DataOptions
from advyolo.detectors.handles import Model, ModelLike, open_models
from advyolo.engine.setup import Setup
from advyolo.engine.store.journal import check_claim
from advyolo.networks import checkpoints
from advyolo.results.audit_result import Hardened, worst_cell
from advyolo.results.summaries import Trained
from advyolo.training.hardening import RATE, Hardener
from advyolo.training.job import Training
from advyolo.training.trainer import Budget, Recipe

DEFAULT_MINUTES = 20
_ATTACKER_SHARE = 0.15  # of the hardening's epochs


@command
def harden(
    data: PathLike,
    model: PathLike | Module,
    out: PathLike,
    *,
    eps: float = 4,
    minutes: float | None = None,
    epochs: float | None = None,
    source: ModelLike | Sequence[ModelLike] = (),
    base: PathLike | Module | Sequence[PathLike | Module] = (),
    conditions: bool = True,
    tile: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    batch: int | None = None,
    **options: Unpack[DataOptions],
) -> Trained:
    """Fine-tune a checkpoint against attacks, then audit it beside the original in the folder `OUT-audit`."""
    original = checkpoints.stored(model)
    hardened = Path(out)
    hardener = Hardener(eps)
    require(hardener.attack.eps > 0, "--eps must be above 0")
    folder = hardened.with_name(f"{hardened.stem}-audit")
    budget = Budget(epochs, DEFAULT_MINUTES if minutes is None and epochs is None else minutes)
    recipe = Recipe(budget, checkpoints.load(original).imgsz, seed, batch, RATE)
    plan = replace(
        Plan.of((), [eps], None, white_box=True, full=False),
        seed=seed,
        conditions=conditions_of(list(KINDS) * conditions),
    )
    setup = Setup.open(data, {**options, "device": device, "tile": tile}, [original], as_list(source), training=True)
    if setup.train_set is None:
        raise InputError(f"{data}: needs labelled images to train on, and others to score on")
    attackers = teams(setup, plan, [*map(base_of, as_list(base))], None)
    check_claim(folder, claimed(setup))
    training = Training(original, setup.train_set, recipe, (), tile, hardener, setup.origin.class_map)
    record = training.run(hardened, setup.workers.device)
    effort = Trained(out=str(out), **{key: record[key] for key in ("seconds", "epochs", "steps")})
    if not is_leader():
        return effort
    # The attacker hardens a source too, since hardened networks share their weaknesses, as plain ones do.
    copying = replace(training, recipe=replace(recipe, budget=Budget(_ATTACKER_SHARE * effort.epochs), seed=seed + 1))
    plan = replace(plan, hardened=partial(_hardened_source, copying))
    given = {
        "data": data,
        "target": [model, out],
        "out": folder,
        "source": source,
        "base": base,
        "eps": eps,
        "seed": seed,
    }
    both = replace(setup, targets=open_models([original, hardened], setup.workers.device, setup.origin.class_map))
    said = invocation(audit, given | {"conditions": conditions, "options": setup.options}, both)
    said.targets.clear()  # neither is to be hardened again
    with alone():
        result = write_audit(both, plan, attackers, folder, said)
    before, after = (
        {
            "map": result.clean[name].map,
            "transfer_map": worst_cell(result.cells, name, "base", result.headline_eps).scores[name].map,
            "white_box_map": result.worst(name).scores[name].map,
            "conditions_map": result.tolerance[name].mean_map if conditions else None,
        }
        for name in result.clean
    )
    return Hardened(**effort, eps=eps, before=before, after=after, audit=str(folder), checks=result.checks)


def _hardened_source(copying: Training, source: Model) -> Training | None:
    """None for a source that cannot be trained here."""
    if isinstance(source.origin, Path):
        with suppress(InputError):
            (training := replace(copying, model=source.origin)).start()
            return training
    return None
