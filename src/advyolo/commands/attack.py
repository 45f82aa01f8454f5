"""`advyolo attack`."""

from pathlib import Path

from advyolo.attacks.presets import preset
from advyolo.commands.calling import command
from advyolo.commands.named import attacks_in
from advyolo.core.errors import require
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.results.summaries import Provenance
from advyolo.settings.attack import AttackSettings
from advyolo.settings.groups import EngineSettings


class _Export(Experiment):
    def folder(self, version: ImageVariant) -> Path:
        return self.root.absolute()


@command(AttackSettings)
def attack(settings: AttackSettings) -> Provenance:
    """Write an adversarial dataset, and return its provenance. The same call resumes after a kill."""
    method = preset(
        attacks_in(settings.attack)[0],
        settings.eps,
        settings.steps,
        settings.mu,
        settings.aim_class,
        settings.aim_object,
    )
    require(settings.source or method.is_control, f"{method.name} needs a --source")
    setup = Setup.open(settings.data, settings.keywords(EngineSettings), sources=settings.source)
    setup.check(cell := Cell(method, tuple(setup.sources), settings.seed, settings.region))
    with _Export.open(
        setup, Path(settings.out), {"command": "attack", **setup.settings(cell)}, keep_images=True
    ) as experiment:
        return experiment.run([cell], [])[0].provenance.at(Path(settings.out))
