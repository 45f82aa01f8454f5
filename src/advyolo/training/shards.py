"""Learning a batch in a fixed number of parts, side by side where there are cores for it.

A small network gains far more from a part of the batch on each core than from all cores on the whole. And the parts'
gradients are added in a fixed order, so the result does not depend on how many of them ran at once.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from advyolo.core.classes import ClassLink
from advyolo.core.runtime import fast_dtype, lane_pool
from advyolo.detectors.cpu_layers import tune_for_cpu
from advyolo.networks.building import Network
from advyolo.training.crops import Crop
from advyolo.training.learner import MakeLearner, freeze_norms
from advyolo.training.recipe import Recipe
from advyolo.training.weight_lanes import WeightLanes

T = TypeVar("T")
_FEWEST_CROPS = 2  # in a shard, for BatchNorm to have something to normalise


class Shards:
    """A learner for each part of the batch. Each has its own copy of the layers, and all share the weights' memory."""

    def __init__(
        self, network: Network, link: ClassLink, recipe: Recipe, make_learner: MakeLearner, lanes: Executor | None
    ) -> None:
        self._lanes = lanes
        count = 1 if lanes is None else recipe.shards
        self._copies = [_working_copy(network, recipe.frozen_norms, first=index == 0) for index in range(count)]
        self.learners = [make_learner(each, link) for each in self._copies]
        self._weights = [list(each.parameters()) for each in self._copies]
        self._weight_lanes: list[WeightLanes] = []

    @classmethod
    @contextmanager
    def open(cls, network: Network, link: ClassLink, recipe: Recipe, make_learner: MakeLearner) -> Iterator["Shards"]:
        """Share out the calling thread's cores among the shards. A GPU learns the whole batch at once."""
        cores = torch.get_num_threads()
        is_plain = recipe.shards == 1 and not recipe.reproducible
        if is_plain or not next(network.parameters()).is_cpu:
            yield cls(network, link, recipe, make_learner, None)
            return
        threads_each = 1 if recipe.reproducible else max(1, cores // recipe.shards)
        with lane_pool(cores // threads_each, threads_each) as lanes:
            shards = cls(network, link, recipe, make_learner, lanes)
            if recipe.reproducible and cores > recipe.shards:
                shards._weight_lanes = [WeightLanes(each, lanes) for each in shards._copies]
            yield shards

    def in_lanes(self, work: Callable[[T], Any], items: Iterable[T]) -> list[Any]:
        """Do other work on the shards' threads, whose arithmetic does not depend on the number of cores either."""
        return list(map(work, items) if self._lanes is None else self._lanes.map(work, items))

    def backward(self, crops: Sequence[Crop], seed: Sequence[int], spent: float) -> None:
        """Leave the gradients of the whole batch on the network's weights."""
        count = max(1, min(len(self.learners), len(crops) // _FEWEST_CROPS))

        def learn(index: int) -> None:
            self.learners[index].backward(crops[index::count], np.random.default_rng([*seed, 0, index]), spent)

        self.in_lanes(learn, range(count))
        for weight_lanes in self._weight_lanes:
            weight_lanes.collect()
        for weights in self._weights[1:count]:
            for shared, own in zip(self._weights[0], weights, strict=True):
                if shared.grad is not None and own.grad is not None:
                    shared.grad += own.grad
                own.grad = None


def _working_copy(network: Network, frozen_norms: bool, first: bool) -> Network:
    """Copy a network's layers but not its weights, so that tuning them for speed leaves no trace in the checkpoint.

    The `first` copy has the network's own gradients and BatchNorm statistics. The others have gradients of their own,
    and statistics too, unless those are frozen.
    """
    shared: dict[int, Any] = {}
    for weight in network.parameters():
        shared[id(weight)] = weight if first else nn.Parameter(weight.detach(), weight.requires_grad)
    if first or frozen_norms:
        shared |= {id(buffer): buffer for buffer in network.buffers()}
    working = copy.deepcopy(network, memo=shared).train()
    if frozen_norms:
        freeze_norms(working)
    device = next(network.parameters()).device
    if device.type == "cpu":
        tune_for_cpu(working, fast_dtype(device))
    return working
