"""Each network's own training loss on its boxes, for a whole batch at once. Masks and key points have no part in it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.networks import upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.assigning import Pairs, assigned, pairs_of
from advyolo.networks.building import Network

# Each branch of an NMS-free head: its share of the loss, the cells that an object claims, and if it keeps just one.
_BRANCHES = {"one2many": (0.8, 10, False), "one2one": (0.2, 7, True)}


class TrainingLoss:
    """Takes the head's raw output, the objects of each image, and the input batch. It equals Ultralytics' own."""

    def __init__(self, network: Network) -> None:
        self._head = network.model[-1]
        self._gains = upstream.DEFAULT_CFG
        self._oriented = isinstance(self._head, upstream.OBB)
        self._class_weights = getattr(network, "class_weights", None)

    def __call__(
        self, raw: Any, objects: Sequence[Boxes], images: Tensor, link: ClassLink | None = None, apart: bool = False
    ) -> Tensor:
        """Normalised over the batch, as for training, or with `apart` the sum of what each image would give alone."""
        if isinstance(self._head, AnchoredHead):
            return self._anchored(raw, objects, link, apart)
        branches = [(raw, 1.0, 10, False)] if "scores" in raw else [(raw[key], *of) for key, of in _BRANCHES.items()]
        levels = [(*x.shape[2:], images.shape[2] / x.shape[2]) for x in branches[0][0]["feats"]]
        pairs = pairs_of(objects, levels, self._oriented, images.device)
        losses = []
        for branch, share, best, single in branches:
            logits = branch["scores"].mT.float()
            logits = link.pooled(logits) if link else logits
            counts = sum(map(len, objects)), len(logits), logits.shape[1]
            with torch.no_grad():
                scores = logits[pairs.image, pairs.cell, pairs.label].sigmoid()
                overlaps = self._overlaps(self._decoded(branch, pairs)[1], pairs).clamp(min=0)
                targets = assigned(pairs, scores, overlaps, counts, best, single)
                targets, chosen = targets.topk(min(len(targets), best * counts[0]), sorted=False)
            sums, weights = self._sums(branch, logits, pairs.at(chosen), targets, images)
            loss = (sums / weights.clamp(min=1)).sum() if apart else sums.sum() / weights.sum().clamp(min=1) * len(sums)
            losses.append(share * loss)
        return torch.stack(losses).sum()

    def _decoded(self, branch: dict[str, Tensor], pairs: Pairs) -> tuple[Tensor, Tensor]:
        """What the pairs' cells predict: [P, 4, bins] for the sides' distances, and a box like `truth`, in strides."""
        bins = branch["boxes"].mT[pairs.image, pairs.cell].float().unflatten(1, (4, -1))
        steps = torch.arange(bins.shape[2], dtype=torch.float32, device=bins.device)
        distances = (bins.softmax(2) * steps).sum(2) if len(steps) > 1 else bins[..., 0]
        if not self._oriented:
            return bins, upstream.dist2bbox(distances, pairs.centre / pairs.stride)
        angles = branch["angle"].mT[pairs.image, pairs.cell].float()
        return bins, torch.cat([upstream.dist2rbox(distances, angles, pairs.centre / pairs.stride), angles], 1)

    def _overlaps(self, boxes: Tensor, pairs: Pairs, floor: float = 0.0) -> Tensor:
        """CIoU, or ProbIoU with a `floor` under its variances, in strides."""
        if not self._oriented:
            return upstream.bbox_iou(boxes, pairs.truth / pairs.stride, CIoU=True)[:, 0]
        truth = torch.cat([pairs.truth[:, :4] / pairs.stride, pairs.truth[:, 4:]], 1)
        return upstream.probiou(boxes, truth, floor=floor)[:, 0]

    def _sums(
        self, branch: dict[str, Tensor], logits: Tensor, pairs: Pairs, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each image's loss, and the sum of its target scores, by which it is to be divided."""
        gains = self._gains
        (bins, boxes) = self._decoded(branch, pairs)
        # Binary cross-entropy is softplus(logit) − target · logit, and nearly all targets are 0.
        everywhere = softplus(logits).sum(1)
        right = logits[pairs.image, pairs.cell, pairs.label]
        if self._class_weights is not None:
            class_weights = self._class_weights.to(logits)
            everywhere = everywhere * class_weights
            right = right * class_weights[pairs.label]
        terms = gains.box * (1 - self._overlaps(boxes, pairs, floor=0.01)) - gains.cls * right
        angles = pairs.truth[:, 4:] if self._oriented else torch.zeros_like(pairs.stride)
        distances = upstream.rbox2dist(pairs.truth[:, :4], pairs.centre, angles) / pairs.stride
        if bins.shape[2] > 1:  # the two bins around the true distance share it
            steps = torch.arange(bins.shape[2], device=bins.device)
            shares = (1 - (distances.clamp(0, len(steps) - 1.01)[..., None] - steps).abs()).relu()
            terms = terms - gains.dfl * (shares * bins.log_softmax(2)).sum(2).mean(1)
        else:
            errors = (bins[..., 0] - distances).abs() * pairs.stride
            terms = (
                terms + gains.dfl * (errors[:, ::2] / images.shape[3] + errors[:, 1::2] / images.shape[2]).sum(1) / 4
            )
        if self._oriented:  # a box that is nearly square has only this to tell it its angle
            squareness = (-((pairs.truth[:, 2] / pairs.truth[:, 3]).log() / 3).square()).exp()
            terms = terms + gains.angle * squareness * (2 * (boxes[:, 4] - angles[:, 0])).sin().square()
        sums = (gains.cls * everywhere.sum(1)).index_add(0, pairs.image, terms * targets)
        return sums, torch.zeros_like(sums).index_add_(0, pairs.image, targets)

    def _anchored(self, raw: list[Tensor], objects: Sequence[Boxes], link: ClassLink | None, apart: bool) -> Tensor:
        levels = [level.float() for level in raw]
        if link and link.merged:
            levels = [torch.cat([level[..., :5], link.pooled(level[..., 5:])], -1) for level in levels]
        if not apart:
            return self._head.loss(levels, objects)
        images = zip(*(level.split(1) for level in levels), strict=True)
        return torch.stack(
            [self._head.loss(*image) for image in zip(images, ([o] for o in objects), strict=True)]
        ).sum()
