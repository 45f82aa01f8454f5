"""The settings with which a detector is hardened. `docs/hardening.md` says how they were chosen."""

from dataclasses import replace

from advyolo.training.hardening.learner import Against
from advyolo.training.hardening.weather import Weather
from advyolo.training.muon import Optimisers
from advyolo.training.recipe import Budget, Recipe, Stage

# BatchNorm's statistics stay the original's, so that the two can be blended and an attack sees the final network.
_COMMON = Recipe(Budget(epochs=1), warm_up_steps=15, frozen_norms=True, shards=2)
_AGAINST_WEATHER = replace(
    _COMMON,
    stages=(Stage(0.8, 192, 8), Stage(1, 320, 4)),
    optimisers=Optimisers(muon=0.002, adam=0.0004, decay=0),
)
# At a higher rate, since features that resist attacks lie far from those that a detector has.
_AGAINST_ATTACKS = replace(
    _COMMON,
    stages=(Stage(0.8, 192, 16), Stage(1, 320, 8)),
    optimisers=Optimisers(muon=0.004, adam=0.0008, decay=0),
)
_EARLY_LAYERS = 7  # in the YOLO families, the backbone down to a stride of 16


def hardening(
    eps: int | None, weather: Weather | None, budget: Budget, imgsz: int, seed: int, batch: int | None
) -> tuple[Recipe, Against]:
    """Give the recipe against attacks within `eps`, against `weather`, or both, and what makes its learners."""
    if eps is None:
        recipe = _AGAINST_WEATHER
        against = Against(eps, weather, imitates=True, trained_layers=_EARLY_LAYERS)
    else:
        recipe = _AGAINST_ATTACKS
        against = Against(eps, weather)
    return replace(recipe, budget=budget, imgsz=imgsz, seed=seed, batch=batch), against


def recovery(recipe: Recipe, budget: Budget) -> Recipe:
    """Give the recipe that wins back clean accuracy after `recipe` has cost too much of it."""
    optimisers = Optimisers(recipe.optimisers.muon / 3, recipe.optimisers.adam / 3, decay=0)
    return replace(recipe, budget=budget, stages=recipe.stages[-1:], optimisers=optimisers)
