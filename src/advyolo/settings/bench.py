"""The settings of `advyolo bench`."""

from dataclasses import KW_ONLY
from typing import Annotated

from advyolo.core.errors import require
from advyolo.core.paths import PathLike
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option, Section


@settings_class
class BenchSettings(groups.EngineSettings):
    """Which attacks to time and race."""

    command = "bench"
    purpose = "measure the attacks' strength against time, and the speed of a step"
    example = "--data nwpu --source source.pt --target a.pt --target b.pt --limit 16 --out bench"

    data: groups.Data
    source: Annotated[groups.Weights, Option("the model whose gradients make the attacks", "W", required=True)]
    target: Annotated[
        Many[groups.ModelLike], Option("a black-box detector; without any, only steps are timed", "W")
    ] = Many()
    out: Annotated[PathLike, Option("a new folder for the results and the chart", "DIR")] = "advyolo-bench"
    _: KW_ONLY
    eps: Annotated[
        Many[float], Option("budgets, in grey levels of 255", "E", commas=True, parse=groups.list_of_grey_levels)
    ] = Many((4, 8, 20))
    osfd: Annotated[bool, Option("include osfd, the slowest, at the lowest ε")] = True
    loops: Annotated[bool, Option("time a step against plain loops")] = True
    limit: Annotated[int | None, Option("use at most N images, spread evenly (default: 32)", "N", Section.DATA)] = None
    seed: groups.Seed = 0

    def check(self) -> None:
        """Refuse an empty list of budgets."""
        require(self.eps, "give at least one eps")
