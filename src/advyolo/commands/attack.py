"""`advyolo attack`."""

import json
from pathlib import Path
from typing import Any

from advyolo.attacks.presets import preset
from advyolo.commands.calling import command
from advyolo.commands.named import attacks_in
from advyolo.core.errors import require
from advyolo.core.parsing import read_json
from advyolo.datasets.discovery.folders import RUN_MARKER
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.results.summaries import Provenance
from advyolo.settings.attack import AttackSettings
from advyolo.settings.groups import EngineSettings

# A folder records its attack by the names of the parts. These are the names of 0.2.0 that have changed since.
_RENAMED_PARTS = {"Tumble": "FlipAndShift", "Soften": "LumaChromaBlur", "Leap": "FullStep"}


class _SingleDataset(Experiment):
    """An experiment with one attack, whose images go into its own folder and not into one below it."""

    def folder(self, variant: ImageVariant) -> Path:
        """Give the folder for the attack's images."""
        return self.root.absolute()


@command(AttackSettings)
def attack(settings: AttackSettings) -> Provenance:
    """Write an adversarial dataset, and return its provenance. The same call resumes after a kill."""
    (named,) = attacks_in(settings.attack)
    method = preset(named, settings.eps, settings.steps, settings.mu, settings.aim_class, settings.aim_object)
    require(settings.source or method.is_control, f"{method.name} needs a --source")
    setup = Setup.open(settings.data, settings.keywords(EngineSettings), sources=settings.source)
    cell = Cell(method, tuple(setup.sources), settings.seed, settings.region)
    setup.check(cell)

    folder = Path(settings.out)
    claim = {"command": "attack", **setup.settings(cell)}
    claim["attack"] = _as_recorded(claim["attack"], folder)
    with _SingleDataset.open(setup, folder, claim, keep_images=True) as experiment:
        (result,) = experiment.run([cell], [])
    return result.provenance.at(folder)


def _as_recorded(description: Any, folder: Path) -> Any:
    """Return the description that a folder holds of an attack, if it is this attack under its parts' older names.

    Otherwise return the description as it is. A folder that holds another is then refused.
    """
    marker = folder / RUN_MARKER / "settings.json"
    if not marker.is_file():
        return description
    recorded = read_json(marker).get("attack")
    is_same = with_current_names(recorded) == json.loads(json.dumps(description))
    return recorded if is_same else description


def with_current_names(description: Any) -> Any:
    """Rename the parts in the description of an attack, which nests lists and dictionaries."""
    if isinstance(description, list):
        return [with_current_names(item) for item in description]
    if not isinstance(description, dict):
        return description
    renamed = {key: with_current_names(value) for key, value in description.items()}
    if renamed.get("part") in _RENAMED_PARTS:
        renamed["part"] = _RENAMED_PARTS[renamed["part"]]
    return renamed
