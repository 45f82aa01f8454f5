"""The sources that an audit's attackers train: one from scratch, and one from each public checkpoint."""

import math
from dataclasses import replace

import numpy as np

from advyolo.core.classes import ClassMap
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.networks import backbones, lean
from advyolo.networks.checkpoints import Stored
from advyolo.training.job import Training
from advyolo.training.muon import Optimisers
from advyolo.training.recipe import Budget, Recipe, Stage

SEED = 7919  # not one that a target is likely to have, since like starting weights flatter transfer

_COMMON = Recipe(Budget(epochs=1), seed=SEED, reproducible=True)
# Decay, and a fast stem, leave little of the random start, whose share of a gradient fits no other network.
_FROM_SCRATCH = replace(
    _COMMON,
    stages=(Stage(0.85, 160, 12), Stage(1, 288, 5)),
    warm_up_steps=30,
    optimisers=Optimisers(adam=0.02, decay=0.08),
    shards=2,  # it is the longest part of an audit, and would leave a core idle
)
# By AdamW, as users fine-tune: a source that Muon has fine-tuned transfers less well.
_FROM_BASE = replace(_COMMON, stages=(Stage(1, 256, 6),), warm_up_steps=15, optimisers=Optimisers(muon=0, adam=0.001))

# The pixels of crops that each learns, at an input size of 640.
_SCRATCH_PIXELS = {"quick": 1300e6, "full": 5000e6}
_FROM_BASE_PIXELS = {"quick": 300e6, "full": 1500e6}
_MAX_EPOCHS = {"quick": 60, "full": 240}  # past which a small dataset has no more to teach
# A larger dataset is cut down to this, so that decoding it takes a small share of the training's time.
_MAX_IMAGES = {"quick": 1000, "full": 4000}
_MAX_DECODED_PIXELS = 1e9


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
    """Plan the training of a source on this dataset, from scratch or from a `base`; a bad base is refused now.

    Its work is a fixed number of pixels, so that two machines agree; `minutes` may end it sooner.
    """
    effort = "full" if full else "quick"
    if base is None:
        recipe = _FROM_SCRATCH
        pixels = _SCRATCH_PIXELS[effort]
    else:
        recipe = _FROM_BASE
        pixels = _FROM_BASE_PIXELS[effort]
    if full:  # which has four times the steps to decay in
        recipe = replace(recipe, optimisers=replace(recipe.optimisers, decay=recipe.optimisers.decay / 2))
    recipe = replace(recipe, imgsz=imgsz)

    training = Training(lean.NAME, enough_of(dataset, _MAX_IMAGES[effort]), recipe, tile=tile, class_map=class_map)
    if base is not None:
        if backbones.is_backbone(base):
            training = replace(training, model=backbones.model_for(base), weights=(base,))
        else:
            training = replace(training, model=base, new_head=True)
        training.start()

    pixels *= min(1, imgsz / 640) ** 2
    epochs = min(pixels / training.epoch_pixels, _MAX_EPOCHS[effort])
    return replace(training, recipe=replace(recipe, budget=Budget(epochs, minutes)))


def enough_of(dataset: Dataset, max_images: int) -> Dataset:
    """Take a fixed, random part of a large dataset, without opening any image. Rare classes keep all of theirs."""
    # An image's turn is how many images of its rarest class come before it in a random order.
    turns = np.zeros(len(dataset))
    images_seen = np.zeros(len(dataset.names) + 1)  # of each class, and last of those without objects
    for index in np.random.default_rng(SEED).permutation(len(dataset)):
        labels = np.unique(dataset.samples[index].boxes.objects.labels).tolist() or [-1]
        turns[index] = images_seen[labels].min()
        images_seen[labels] += 1

    chosen: list[Sample] = []
    pixels = 0
    for index in turns.argsort(kind="stable"):
        sample = dataset.samples[index]
        pixels += math.prod(sample.image.size)
        is_enough = len(chosen) >= max_images or pixels > _MAX_DECODED_PIXELS
        if is_enough and turns[index] > 0:
            return replace(dataset, samples=tuple(chosen))
        chosen.append(sample)
    return dataset
