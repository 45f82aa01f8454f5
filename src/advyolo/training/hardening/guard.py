"""Choosing the most robust network that keeps enough of the original's clean accuracy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

Weights = dict[str, Tensor]

_SHARES = (1.0, 0.8, 0.6, 0.4, 0.2)  # of a snapshot, in its blends with the next
_LEAST_GAIN = 0.01  # of mAP


class Snapshot(NamedTuple):
    """A network's weights at one point of hardening, such as "hardened" or "original"."""

    name: str
    weights: Weights


class Accuracy(NamedTuple):
    """A network's mAP on the held-out images: `clean`, and `changed` under "weather", "attacks" or both."""

    clean: float
    changed: dict[str, float]

    def by_name(self) -> dict[str, float]:
        """Give all the mAPs in one mapping."""
        return {"clean": self.clean, **self.changed}


class Choice(NamedTuple):
    """The chosen weights, each snapshot's share of them, and their accuracy."""

    weights: Weights
    shares: dict[str, float]
    accuracy: Accuracy


def blends(snapshots: Sequence[Snapshot]) -> Iterator[tuple[dict[str, float], Weights]]:
    """Walk from the first snapshot towards the last, through weighted means of neighbours (Wortsman et al., 2022)."""
    for near, far in pairwise(snapshots):
        for share in _SHARES:
            weights = {
                key: torch.lerp(far.weights[key], value, share) if value.is_floating_point() else value
                for key, value in near.weights.items()
            }
            shares = {near.name: share} if share == 1 else {near.name: share, far.name: round(1 - share, 2)}
            yield shares, weights


def choose(
    snapshots: Sequence[Snapshot],
    original: Accuracy,
    max_clean_drop: float,
    clean_map: Callable[[Weights], float],
    changed_maps: Callable[[Weights], dict[str, float]],
) -> Choice | None:
    """Choose among the snapshots and their blends, or return None if none helps. The last snapshot is the original.

    A candidate must lose no more than the allowed share of the clean mAP, and be no worse under any change. It must
    also gain more mAP under the changes than it loses on clean images. Robustness falls along the walk, so the search
    ends at the first candidate within the allowance that is no better than the one before.
    """
    best = None
    best_gain = 0.0
    for shares, weights in blends(snapshots):
        clean = clean_map(weights)
        if clean < (1 - max_clean_drop) * original.clean:
            continue
        accuracy = Accuracy(clean, changed_maps(weights))
        gains = [accuracy.changed[change] - before for change, before in original.changed.items()]
        if best is not None and sum(gains) <= best_gain:
            break
        if min(gains) >= 0 and sum(gains) > max(_LEAST_GAIN, original.clean - clean):
            best = Choice(weights, shares, accuracy)
            best_gain = sum(gains)
    return best
