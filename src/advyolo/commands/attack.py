"""`advyolo attack`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.commands.calling import as_list, command
from advyolo.commands.named import attacks_in
from advyolo.core.errors import require
from advyolo.core.files import PathLike
from advyolo.detectors.handles import ModelLike
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Options, Setup
from advyolo.results.summaries import Provenance


class _Export(Experiment):
    def folder(self, version: ImageVariant) -> Path:
        return self.root.absolute()


@command
def attack(
    data: PathLike,
    source: ModelLike | Sequence[ModelLike] | None,
    out: PathLike,
    *,
    attack: str | Attack = "auto",
    eps: float | None = None,
    steps: int | None = None,
    mu: float | None = None,
    aim_class: str | Sequence[str] = (),
    aim_object: int | Sequence[int] = (),
    region: str | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Provenance:
    """Write an adversarial dataset, and return its provenance. The same call resumes after a kill."""
    method = preset(attacks_in(attack)[0], eps, steps, mu, as_list(aim_class), as_list(aim_object))
    require(as_list(source) or method.is_control, f"{method.name} needs a --source")
    setup = Setup.open(data, options, sources=as_list(source))
    setup.check(cell := Cell(method, tuple(setup.sources), seed, region))
    with _Export.open(setup, Path(out), {"command": "attack", **setup.settings(cell)}, keep_images=True) as experiment:
        return experiment.run([cell], [])[0].provenance.at(Path(out))
