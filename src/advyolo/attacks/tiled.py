"""Attacking a large scene, tile by tile, into one perturbation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advyolo.attacks.budget import is_grey
from advyolo.attacks.loop import LinkedSource, Perturbed, perturb
from advyolo.attacks.parts import Attack
from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import Tile, size_of, tiles
from advyolo.core.runtime import in_lanes

_PHASES = 4  # tiles of one phase are not neighbours


def perturb_scene(
    attack: Attack,
    sources: Sequence[LinkedSource],
    scene: Array,
    objects: Boxes,
    side: int,
    seed: int,
    valid: Array | None,
    lanes: int,
) -> Perturbed:
    """Attack a scene in tiles of the sources' input size, or of `side` if there is no source.

    Each tile changes only the `valid` pixels of its core, so every pixel is changed once and stays within ε. A tile
    sees what its neighbours have done, so that the parts fit together.
    """
    attacked = scene.copy()
    grey = is_grey(scene)  # a tile of a colour scene may look grey
    gradients_work = True

    def attack_core(tile: Tile) -> tuple[Tile, Perturbed]:
        """Attack one tile, and return the new pixels of its core."""
        pixels = tile.cut(attacked)
        core = _core_in_window(tile)
        mask = np.zeros(pixels.shape[:2], bool)
        mask[core] = True if valid is None else tile.cut(valid)[core]
        on_tile = [replace(linked, source=linked.source.within(size_of(scene), tile)) for linked in sources]
        shown = objects.cropped(tile.window)
        (result,) = perturb(attack, on_tile, [pixels], [shown], seed, [mask], zoom=False, grey=grey)
        return tile, replace(result, pixels=result.pixels[core].copy())

    every_tile = tiles(size_of(scene), min((linked.source.imgsz for linked in sources), default=side))
    for phase in range(_PHASES):
        # Cores are written only once the phase is over, so that the order of its tiles decides nothing.
        results = list(in_lanes(attack_core, [tile for tile in every_tile if tile.phase == phase], lanes))
        for tile, result in results:
            tile.cut(attacked)[_core_in_window(tile)] = result.pixels
            gradients_work &= result.gradients_work
    return Perturbed(attacked, gradients_work)


def _core_in_window(tile: Tile) -> tuple[slice, slice]:
    """Return the rows and columns of a tile's core, counted from the corner of its window."""
    window_left, window_top, _, _ = tile.window
    left, top, right, bottom = tile.core
    return slice(top - window_top, bottom - window_top), slice(left - window_left, right - window_left)
