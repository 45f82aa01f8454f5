"""Attacking a large scene, tile by tile, into one perturbation."""

from collections.abc import Sequence

import numpy as np

from advyolo.attacks.loop import LinkedSource, Perturbed, perturb
from advyolo.attacks.parts import Attack
from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import Tile, size_of, tiles
from advyolo.core.runtime import in_lanes


def perturb_scene(
    attack: Attack,
    members: Sequence[LinkedSource],
    scene: Array,
    objects: Boxes,
    side: int,
    seed: int,
    valid: Array | None,
    lanes: int,
) -> Perturbed:
    """Each tile changes only its core, and sees what its neighbours have done, so that the parts fit together.

    Every pixel is changed by one tile alone, which keeps it within ε.
    """
    attacked = scene.copy()
    works = True

    def work(tile: Tile) -> tuple[Tile, Perturbed]:
        mask = np.zeros(tile.cut(scene).shape[:2], bool)
        mask[_core(tile)] = True if valid is None else tile.cut(valid)[_core(tile)]
        seen = [tile.cut(attacked)], [objects.cropped(tile.window)]
        return tile, perturb(attack, members, *seen, seed, [mask], zoom=False)[0]

    every = tiles(size_of(scene), min((member.source.imgsz for member in members), default=side))
    for phase in range(4):
        # Written only once the phase is over, so that the order of its tiles decides nothing.
        done = [
            (tile, result.pixels[_core(tile)].copy(), result.gradients_work)
            for tile, result in in_lanes(work, [tile for tile in every if tile.phase == phase], lanes)
        ]
        for tile, pixels, healthy in done:
            tile.cut(attacked)[_core(tile)] = pixels
            works &= healthy
    return Perturbed(attacked, works)


def _core(tile: Tile) -> tuple[slice, slice]:
    (left, top, _, _) = tile.window
    core = tile.core
    return slice(core[1] - top, core[3] - top), slice(core[0] - left, core[2] - left)
