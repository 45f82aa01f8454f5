"""`advyolo attack`."""

import json
from pathlib import Path
from typing import Any

from advyolo.attacks.presets import preset
from advyolo.commands.calling import command
from advyolo.commands.named import attacks_in
from advyolo.core.errors import require
from advyolo.core.parsing import located, read_json
from advyolo.core.progress import log
from advyolo.datasets.reading import PROVENANCE
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.results.summaries import Provenance
from advyolo.settings.attack import AttackSettings
from advyolo.settings.groups import EngineSettings

# The keys that a user's options set, wherever they stand in the description of an attack.
_CHOSEN_KEYS = ("name", "eps", "steps", "mu", "classes", "objects")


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
    asked = setup.settings(cell)
    if isinstance(named, str) and all(source.is_file for source in setup.sources):  # objects cannot be compared
        earlier = _finished_by_older_version(folder, asked)
        if earlier:
            log.warning(
                "%s is left as version %s of %s wrote it; for version %s, choose another --out",
                folder,
                earlier.settings["attack"]["version"],
                method.name,
                method.version,
            )
            return earlier.at(folder)
    with _SingleDataset.open(setup, folder, {"command": "attack", **asked}, keep_images=True) as experiment:
        (result,) = experiment.run([cell], [])
    return result.provenance.at(folder)


def _finished_by_older_version(folder: Path, asked: dict[str, Any]) -> Provenance | None:
    """Read a folder's provenance, if an older version of the attack finished there with the options that are `asked`.

    Such a dataset is still what the user asked for, so it is neither refused nor overwritten.
    """
    path = folder / PROVENANCE
    if not path.is_file():
        return None
    now = json.loads(json.dumps(asked))  # in the form that the file has
    with located(path):
        earlier = Provenance.parse(read_json(path))
        if not earlier.complete or earlier.settings["attack"]["version"] >= now["attack"]["version"]:
            return None
        same_attack = chosen_values(earlier.settings["attack"]) == chosen_values(now.pop("attack"))
        same_otherwise = all(earlier.settings.get(key) == value for key, value in now.items())
        has_its_images = sum(file.is_file() for file in (folder / "images").rglob("*")) >= earlier.images
    return earlier if same_attack and same_otherwise and has_its_images else None


def chosen_values(description: Any) -> dict[str, Any]:
    """Collect what a user's options set in the description of an attack, whatever its parts are called."""
    found: dict[str, Any] = {}
    if isinstance(description, list):
        for item in description:
            found |= chosen_values(item)
    elif isinstance(description, dict):
        found |= chosen_values(list(description.values()))
        found |= {key: description[key] for key in _CHOSEN_KEYS if key in description}
    return found
