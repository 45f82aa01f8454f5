"""The settings of `advyolo attack`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option, Section


@settings_class
class AttackSettings(groups.EngineSettings):
    """Which adversarial dataset to write."""

    command = "attack"
    purpose = "write an adversarial dataset"
    example = "--data nwpu --source source.pt --eps 8 --out attacked"

    data: groups.Data
    source: groups.Sources
    out: groups.RunFolder
    _: KW_ONLY
    attack: Annotated[str | groups.Attack, Option("a preset", "NAME")] = "auto"
    eps: Annotated[
        float | None,
        Option("the budget, in grey levels of 255 (default: the attack's own)", "E", parse=groups.grey_levels),
    ] = None
    steps: groups.Steps = None
    mu: Annotated[float | None, Option("the momentum's decay (default: the attack's own)", "X", Section.ATTACKS)] = None
    aim_class: Annotated[Many[str], Option("with rcen-mi-fgsm, hide only this class", "NAME", Section.ATTACKS)] = Many()
    aim_object: Annotated[
        Many[int], Option("with rcen-mi-fgsm, hide only each image's label of this index, from 0", "N", Section.ATTACKS)
    ] = Many()
    region: groups.Region = None
    seed: groups.Seed = 0
