"""The gradients of a system: its network, run on each of its slices."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from advyolo.core.boxes import Boxes, Size
from advyolo.core.classes import ClassLink
from advyolo.core.pixels import Tile
from advyolo.core.runtime import unlocked_property
from advyolo.detectors.base import NEVER_DETECTED, Candidates, Output, Source, on_device, size_of_batch
from advyolo.detectors.systems.slices import Slice

_TILE_SIDE = 2048  # pixels of a large scene that are attacked at once
_HELD_PIXELS = 4 * 640 * 640  # of input whose activations are held for the backward pass; the rest are computed twice
_MAX_JITTER = 16  # pixels


@dataclass(frozen=True)
class Usage:
    """How a system uses its network.

    `slices` gives those of an image of any size. They are `exact` if they are known to the pixel. `swaps_colours` is
    true for a system that gives its network BGR for RGB.
    """

    slices: Callable[[Size], list[Slice]]
    exact: bool
    swaps_colours: bool


class SlicedSource(Source):
    """Gives the candidates of all slices together, in the image's pixels and the system's classes.

    `link` has the network's classes against the system's.
    """

    resizes = True

    def __init__(self, network: Source, link: ClassLink, usage: Usage) -> None:
        self.network = network
        self.link = link
        self.usage = usage
        self.imgsz = _TILE_SIDE
        self.device = network.device
        self.dtype = network.dtype

    def within(self, scene: Size, tile: Tile) -> Source:
        """Return the source for one tile of a scene, which has the scene's slices that touch the tile's core."""
        left, top, _, _ = tile.window
        source = copy.copy(self)
        slices = [part.shifted(-left, -top) for part in self.usage.slices(scene) if part.touches(tile.core)]
        source.usage = Usage(lambda _: slices, self.usage.exact, self.usage.swaps_colours)
        return source if slices else self

    def __call__(self, images: Tensor) -> Output:
        """Prepare a pass over the slices of these images."""
        slices = self.usage.slices(size_of_batch(images))
        if not self.usage.exact:
            # An attack on one alignment fails on another, so each step sees a new one. The pixels are the seed.
            rng = np.random.default_rng(abs(int(images.detach().double().sum())))
            slices = [part.shifted(*rng.integers(-_MAX_JITTER, _MAX_JITTER + 1, 2).tolist()) for part in slices]
        return _SlicedOutput(self, images.flip(1) if self.usage.swaps_colours else images, slices)


@dataclass
class _SlicedOutput(Output):
    source: SlicedSource
    images: Tensor
    slices: Sequence[Slice]

    @unlocked_property
    def features(self) -> list[Tensor]:
        by_slice = self._on_each_slice(lambda output, _: output.features)
        return [stage for stages in by_slice for stage in stages]

    @unlocked_property
    def candidates(self) -> Candidates:
        return self._joined(self._on_each_slice(lambda output, _: output.candidates))

    def candidates_near(self, objects: Sequence[Boxes]) -> Candidates:
        def near(output: Output, part: Slice) -> Candidates:
            return output.candidates_near([part.boxes_in_input(boxes) for boxes in objects])

        return self._joined(self._on_each_slice(near))

    def training_loss(self, objects: Sequence[Boxes], link: ClassLink | None = None) -> Tensor:
        """Sum the network's loss over the slices. Classes that `link` merges have one name, so ours merges them too."""
        own_link = self.source.link
        relabelled = [boxes.relabelled(own_link.from_data) for boxes in objects]

        def loss(output: Output, part: Slice) -> list[Tensor]:
            shown = [part.boxes_in_input(boxes) for boxes in relabelled]
            return [output.training_loss(shown, own_link if own_link.merged else None)]

        return torch.stack([losses[0] for losses in self._on_each_slice(loss)]).sum()

    def _on_each_slice(self, compute: Callable[[Output, Slice], Sequence[Tensor]]) -> list[Sequence[Tensor]]:
        """Compute something from the network's pass over each slice, in bounded memory."""

        def run(images: Tensor, part: Slice) -> Sequence[Tensor]:
            return tuple(compute(self.source.network(part.of_batch(images)), part))

        results = []
        pixels = 0
        for part in self.slices:
            pixels += part.input_size[0] * part.input_size[1]
            if pixels > _HELD_PIXELS and self.images.requires_grad:
                results.append(checkpoint(run, self.images, part, use_reentrant=False, preserve_rng_state=False))
            else:
                results.append(run(self.images, part))
        return results

    def _joined(self, by_slice: Sequence[Sequence[Tensor]]) -> Candidates:
        """Put each slice's boxes and logits together, in the image's pixels and the system's classes."""
        boxes = [part.corners_in_image(found[0]) for part, found in zip(self.slices, by_slice, strict=True)]
        logits = self.source.link.pooled(torch.cat([found[1] for found in by_slice], 1))
        # A class that the network lacks has the index -1, and so takes this last column.
        logits = pad(logits, (0, 1), value=NEVER_DETECTED)
        return Candidates(torch.cat(boxes, 1), logits[..., on_device(self.source.link.from_data, logits)])
