"""The sources that an audit's attacker trains: one from scratch, and one from each public checkpoint."""

from dataclasses import replace

import numpy as np

from advyolo.core.classes import ClassMap
from advyolo.datasets.dataset import Dataset
from advyolo.networks import backbones, lean
from advyolo.networks.checkpoints import Stored
from advyolo.training.job import Training
from advyolo.training.muon import Optimisers
from advyolo.training.trainer import Budget, Recipe

SEED = 7919  # not one that a target is likely to have: like starting weights flatter transfer
# Decay, and a fast stem, leave little of the random start, whose share of a gradient fits no other network.
_FORGETFUL = Optimisers(adam=0.02, decay=0.08)
_SCRATCH = Recipe(Budget(1), seed=SEED, stages=((0.85, 160, 12), (1, 288, 5)), warm_up=30, optimisers=_FORGETFUL)
# By AdamW, as users fine-tune: a source that Muon has fine-tuned transfers less well.
_FROM_BASE = Recipe(Budget(1), seed=SEED, stages=((1, 256, 6),), warm_up=15, optimisers=Optimisers(0, 0.001))
# Pixels of crops in a quick and in a full audit.
_SCRATCH_PIXELS = 1300e6, 5000e6
_FROM_BASE_PIXELS = 300e6, 1500e6
_MOST_EPOCHS = 60  # past which a small dataset has no more to teach
_MOST_DECODED = 1e9  # pixels


def attacker_source(
    dataset: Dataset,
    imgsz: int,
    *,
    tile: bool | None,
    class_map: ClassMap,
    base: Stored | None = None,
    full: bool = False,
    minutes: float | None = None,
) -> Training:
    """Its work is a fixed number of pixels, so that two machines agree; `minutes` may end it sooner."""
    recipe, pixels = (_SCRATCH, _SCRATCH_PIXELS) if base is None else (_FROM_BASE, _FROM_BASE_PIXELS)
    if full:  # which has four times the steps to decay in
        recipe = replace(recipe, optimisers=replace(recipe.optimisers, decay=recipe.optimisers.decay / 2))
    model = lean.NAME if base is None else base
    weights = tuple[Stored, ...]()
    if backbones.is_backbone(base):
        model = backbones.model_for(base)
        weights = (base,)
    recipe = replace(recipe, imgsz=imgsz)
    new_head = base is not None
    training = Training(model, _enough(dataset), recipe, weights, tile, class_map=class_map, new_head=new_head)
    if base is not None:
        training.start()  # which refuses a bad base
    epochs = min(pixels[full] * min(1, imgsz / 640) ** 2 / training.epoch_pixels, _MOST_EPOCHS * (1 + 3 * full))
    return replace(training, recipe=replace(training.recipe, budget=Budget(epochs, minutes)))


def _enough(dataset: Dataset) -> Dataset:
    """A random part of a large dataset, with images of every class in turn, so that rare classes keep theirs."""
    pixels = np.array([np.prod(sample.image.size) for sample in dataset.samples])
    turns = np.zeros(len(dataset))
    seen = np.zeros(len(dataset.names) + 1)
    for index in np.random.default_rng(SEED).permutation(len(dataset)):
        labels = np.unique(dataset.samples[index].boxes.objects.labels).tolist() or [-1]
        turns[index] = seen[labels].min()
        seen[labels] += 1
    order = turns.argsort(kind="stable")
    kept = order[(pixels[order].cumsum() <= _MOST_DECODED) | (turns[order] == 0)]
    return dataset if len(kept) == len(dataset) else replace(dataset, samples=tuple(dataset.samples[i] for i in kept))
