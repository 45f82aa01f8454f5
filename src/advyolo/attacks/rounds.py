"""Keeping each image's most harmful copy, while an attack tries one objective after another."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from advyolo.attacks.gradients import LinkedSource, SourceOnBatch
from advyolo.attacks.judging import Remaining, judge
from advyolo.attacks.parts import Batch


class WorstImages:
    """For each image of a batch, the attacked copy that has left least of the sources' detections so far."""

    def __init__(self, sources: list[LinkedSource], attacked: Batch, zoom: bool) -> None:
        self.images = attacked.images
        self._sources = sources
        self._zoom = zoom
        self._remaining = self._judge(attacked)

    def rows_not_lost(self) -> list[int]:
        """Return the rows of the images on which the sources still have something to lose."""
        return (~self._remaining.lost).nonzero()[:, 0].tolist()

    def offer(self, rows: list[int], attacked: Batch) -> None:
        """Keep the worst of three for each of these rows: the old image, the new one, and a mix of the two.

        Objects fall to different objectives, so the mix takes the new pixels only around the objects that they hurt.
        """
        remaining = self._judge(attacked)
        hurts = remaining.around < self._remaining.around[rows]
        mixed = attacked.showing(torch.where(hurts, attacked.images, self.images[rows]))
        self._keep_worse(rows, attacked.images, remaining)
        self._keep_worse(rows, mixed.images, self._judge(mixed))

    def _keep_worse(self, rows: list[int], images: Tensor, remaining: Remaining) -> None:
        """Take over those of the images that leave less than the ones held in these rows."""
        is_worse = remaining.total < self._remaining.total[rows]
        replaced = torch.tensor(rows, device=is_worse.device)[is_worse]
        self.images[replaced] = images[is_worse]
        for held, new in zip(self._remaining, remaining, strict=True):
            held[replaced] = new[is_worse]

    @torch.no_grad()
    def _judge(self, batch: Batch) -> Remaining:
        """Add up what the images leave to every source, in each of its draws. They are lost only if lost to all."""
        judgements = []
        for linked in self._sources:
            source = SourceOnBatch(linked, batch, self._zoom)
            for _ in range(linked.draws):
                with source.next_draw():
                    judgements.append(judge(source.probe(batch)))
        size = batch.images.shape[2:]
        return Remaining(
            total=torch.stack([each.total for each in judgements]).sum(0),
            around=torch.stack([interpolate(each.around, size) for each in judgements]).sum(0),
            lost=torch.stack([each.lost for each in judgements]).all(0),
        )
