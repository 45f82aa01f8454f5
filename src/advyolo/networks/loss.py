"""Each network's own training loss on its boxes, for a whole batch at once. Masks and key points have no part in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.networks import upstream
from advyolo.networks.anchored import AnchoredHead
from advyolo.networks.assigning import Level, Pairs, pairs_of, target_scores
from advyolo.networks.building import Network

_VARIANCE_FLOOR = 0.01  # which Ultralytics puts under ProbIoU in the loss, to bound the gradients of tiny boxes
Predictions = dict[str, Tensor]  # one branch of a head: `scores`, `boxes` and perhaps `angle`, each [B, C, cells]


class _Branch(NamedTuple):
    """A branch of a head: its share of the loss, the cells that an object claims, and whether it keeps only one."""

    share: float
    claims: int
    one_to_one: bool


_ONLY_BRANCH = _Branch(1.0, 10, one_to_one=False)
_NMS_FREE_BRANCHES = {"one2many": _Branch(0.8, 10, one_to_one=False), "one2one": _Branch(0.2, 7, one_to_one=True)}


class TrainingLoss:
    """The loss that Ultralytics trains this network with, computed only at the cells that lie inside objects."""

    def __init__(self, network: Network) -> None:
        self._head = network.model[-1]
        self._gains = upstream.DEFAULT_CFG
        self._oriented = isinstance(self._head, upstream.OBB)
        self._class_weights = getattr(network, "class_weights", None)

    def __call__(
        self, raw: Any, objects: Sequence[Boxes], images: Tensor, link: ClassLink | None = None, apart: bool = False
    ) -> Tensor:
        """Compute the loss of the head's `raw` output on `images`, given the objects of each image.

        It is normalised over the batch, as for training. With `apart`, it is the sum of what each image would give
        alone, as for an attack. `link` merges those of the network's classes that are one class of the data.
        """
        if isinstance(self._head, AnchoredHead):
            return self._anchored_loss(raw, objects, link, apart)
        if "scores" in raw:
            branches = [(_ONLY_BRANCH, raw)]
        else:
            branches = [(branch, raw[name]) for name, branch in _NMS_FREE_BRANCHES.items()]
        maps = branches[0][1]["feats"]
        levels = [Level(each.shape[2], each.shape[3], stride=images.shape[2] / each.shape[2]) for each in maps]
        pairs = pairs_of(objects, levels, self._oriented, images.device)
        object_count = sum(map(len, objects))

        losses = []
        for branch, predictions in branches:
            logits = predictions["scores"].mT.float()
            if link:
                logits = link.pooled(logits)
            assigned, targets = self._assign(branch, predictions, logits, pairs, object_count)
            by_image = self._image_losses(predictions, logits, assigned, targets, images)
            target_sums = torch.zeros_like(by_image).index_add_(0, assigned.image, targets)
            if apart:
                loss = (by_image / target_sums.clamp(min=1)).sum()
            else:
                loss = by_image.sum() / target_sums.sum().clamp(min=1) * len(by_image)
            losses.append(branch.share * loss)
        return torch.stack(losses).sum()

    @torch.no_grad()
    def _assign(
        self, branch: _Branch, predictions: Predictions, logits: Tensor, pairs: Pairs, object_count: int
    ) -> tuple[Pairs, Tensor]:
        """Choose the pairs whose cells are to learn their objects, and the score that each should give."""
        scores = logits[pairs.image, pairs.cell, pairs.label].sigmoid()
        _, boxes = self._decode(predictions, pairs)
        overlaps = self._overlaps(boxes, pairs).clamp(min=0)
        targets = target_scores(
            pairs,
            scores,
            overlaps,
            objects=object_count,
            images=len(logits),
            cells=logits.shape[1],
            claims=branch.claims,
            one_to_one=branch.one_to_one,
        )
        # No more than this many are above 0, and counting those would make the host wait for the device.
        targets, rows = targets.topk(min(len(targets), branch.claims * object_count), sorted=False)
        return pairs.at(rows), targets

    def _decode(self, predictions: Predictions, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Read what each pair's cell predicts: bins [P, 4, bins] for its distances to the sides, and a box in strides.

        An upright box is given by its corners, and an oriented one as (x, y, width, height, angle).
        """
        bins = predictions["boxes"].mT[pairs.image, pairs.cell].float().unflatten(1, (4, -1))
        if bins.shape[2] > 1:
            bin_values = torch.arange(bins.shape[2], dtype=torch.float32, device=bins.device)
            distances = (bins.softmax(2) * bin_values).sum(2)
        else:
            distances = bins[..., 0]
        centres = pairs.centre / pairs.stride
        if not self._oriented:
            return bins, upstream.dist2bbox(distances, centres, xywh=False)
        angles = predictions["angle"].mT[pairs.image, pairs.cell].float()
        return bins, torch.cat([upstream.dist2rbox(distances, angles, centres), angles], 1)

    def _overlaps(self, boxes: Tensor, pairs: Pairs, variance_floor: float = 0.0) -> Tensor:
        """Compare decoded boxes with their objects, by CIoU or, if they are oriented, by ProbIoU."""
        truth = pairs.truth[:, :4] / pairs.stride
        if self._oriented:
            return upstream.probiou(boxes, torch.cat([truth, pairs.truth[:, 4:]], 1), floor=variance_floor)[:, 0]
        # Given centres and sides instead of corners, `bbox_iou` would divide by a height of 0.
        return upstream.bbox_iou(boxes, upstream.xywh2xyxy(truth), xywh=False, CIoU=True)[:, 0]

    def _image_losses(
        self, predictions: Predictions, logits: Tensor, pairs: Pairs, targets: Tensor, images: Tensor
    ) -> Tensor:
        """Sum each image's losses for classes, boxes and angles, before they are normalised."""
        gains = self._gains
        # Binary cross-entropy is softplus(logit) − target · logit, and nearly all targets are 0.
        as_background = softplus(logits).sum(1)
        true_logits = logits[pairs.image, pairs.cell, pairs.label]
        if self._class_weights is not None:
            class_weights = self._class_weights.to(logits)
            as_background = as_background * class_weights
            true_logits = true_logits * class_weights[pairs.label]

        bins, boxes = self._decode(predictions, pairs)
        by_pair = gains.box * (1 - self._overlaps(boxes, pairs, _VARIANCE_FLOOR)) - gains.cls * true_logits
        by_pair = by_pair + gains.dfl * self._distance_losses(bins, pairs, images)
        if self._oriented:  # a box that is nearly square has only this term to tell it its angle
            log_aspect = (pairs.truth[:, 2] / pairs.truth[:, 3]).log()
            squareness = (-(log_aspect / 3).square()).exp()
            angle_error = boxes[:, 4] - pairs.truth[:, 4]
            by_pair = by_pair + gains.angle * squareness * (2 * angle_error).sin().square()
        return (gains.cls * as_background.sum(1)).index_add(0, pairs.image, by_pair * targets)

    def _distance_losses(self, bins: Tensor, pairs: Pairs, images: Tensor) -> Tensor:
        """Judge each cell's distances to its object's sides, by the distribution focal loss or, with one bin, by L1."""
        angles = pairs.truth[:, 4:] if self._oriented else torch.zeros_like(pairs.stride)
        distances = upstream.rbox2dist(pairs.truth[:, :4], pairs.centre, angles) / pairs.stride
        bin_count = bins.shape[2]
        if bin_count == 1:
            errors = (bins[..., 0] - distances).abs() * pairs.stride
            height, width = images.shape[2:]
            return (errors[:, ::2] / width + errors[:, 1::2] / height).sum(1) / 4
        # The two bins around the true distance share it.
        gaps = distances.clamp(0, bin_count - 1.01)[..., None] - torch.arange(bin_count, device=bins.device)
        shares = (1 - gaps.abs()).relu()
        return -(shares * bins.log_softmax(2)).sum(2).mean(1)

    def _anchored_loss(
        self, raw: list[Tensor], objects: Sequence[Boxes], link: ClassLink | None, apart: bool
    ) -> Tensor:
        """Compute the loss of the original YOLOv5, whose rows are a box, an objectness and then the classes."""
        levels = [level.float() for level in raw]
        if link and link.merged:
            levels = [torch.cat([level[..., :5], link.pooled(level[..., 5:])], -1) for level in levels]
        if not apart:
            return self._head.loss(levels, objects)
        losses = []
        for image, boxes in enumerate(objects):
            losses.append(self._head.loss([level[image : image + 1] for level in levels], [boxes]))
        return torch.stack(losses).sum()
