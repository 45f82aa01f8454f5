"""From candidates to detections. Ultralytics' own NMS gives up after a time limit, which attacks would exploit."""

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes, hull
from advyolo.core.overlap import overlap_of
from advyolo.networks import upstream

LEAST_SCORE = 0.001
NMS_IOU = 0.7
_MOST_CANDIDATES = 30_000
_ROWS_AT_ONCE = 512
_LARGE_BATCH = 16


def select(boxes: Tensor, scores: Tensor, most: int, suppress: bool = True) -> Boxes:
    """Detections from scores [A, C] and boxes: upright corners [A, 4], or (x, y, w, h, angle) [A, 5]."""
    rows, labels = (scores > LEAST_SCORE).nonzero(as_tuple=True)
    order = scores[rows, labels].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]
    rows = rows[order]
    labels = labels[order]
    boxes = boxes[rows]
    scores = scores[rows, labels]
    kept = _survivors(boxes, labels, most) if suppress else slice(most)
    return as_boxes(boxes[kept], scores[kept], labels[kept])


def select_each(boxes: Tensor, scores: Tensor, most: int, suppress: bool = True) -> list[Boxes]:
    """`select` for each image of a batch."""
    # The device's way costs the same launches for any batch, so it pays only for a large one.
    if boxes.is_cpu or (suppress and (boxes.shape[2] == 5 or len(boxes) < _LARGE_BATCH)):
        return [select(*image, most, suppress) for image in zip(boxes, scores, strict=True)]
    found = (rows[rows[:, -2] > LEAST_SCORE] for rows in selected_rows(boxes, scores, most, suppress).cpu())
    return [as_boxes(rows[:, :-2], rows[:, -2], rows[:, -1]) for rows in found]


def selected_rows(boxes: Tensor, scores: Tensor, most: int, suppress: bool) -> Tensor:
    """A box, a score and a label for each image's best [B, N], with nothing read back. Spare rows score 0."""
    ranked, order = (part[:, :_MOST_CANDIDATES] for part in scores.flatten(1).sort(descending=True, stable=True))
    cells = order // scores.shape[2]
    labels = order % scores.shape[2]
    rows = torch.cat([boxes.take_along_dim(cells[..., None], 1), ranked[..., None], labels[..., None]], 2)
    if not suppress:
        return rows[:, :most]
    left = ranked.clone()
    kept = []
    corners = rows[..., :4].permute(2, 0, 1).contiguous()
    for _ in range(min(most, ranked.shape[1])):
        score, at = left.max(1, keepdim=True)
        best = rows.take_along_dim(at[..., None], 1)
        rivals = (overlap_of(corners, best[..., :4].permute(2, 0, 1)).iou > NMS_IOU) & (labels == best[..., 5])
        left.masked_fill_(rivals, 0).scatter_(1, at, 0)
        kept.append(best * (score[..., None] > 0))
    return torch.cat(kept, 1)


def as_boxes(boxes: Tensor, scores: Tensor, labels: Tensor) -> Boxes:
    corners = upstream.xywhr2xyxyxyxy(boxes).cpu().numpy() if boxes.shape[1] == 5 else None
    xyxy = boxes.cpu().numpy() if corners is None else hull(corners)
    return Boxes.of(xyxy, labels.cpu().numpy(), scores.cpu().numpy(), corners=corners)


def upright(boxes: Tensor) -> Tensor:
    """Corners [..., 4] around boxes as `select` takes them."""
    if boxes.shape[-1] == 4:
        return boxes
    corners = upstream.xywhr2xyxyxyxy(boxes)
    return torch.cat([corners.amin(-2), corners.amax(-2)], -1)


def _survivors(boxes: Tensor, labels: Tensor, most: int) -> Tensor:
    """Boxes come best first and only better ones suppress, so a prefix that yields `most` settles the answer."""
    count = 4 * most
    while True:
        head = boxes[:count]
        classes = labels[:count]
        kept = _oriented(head, classes) if boxes.shape[1] == 5 else _plain(head, classes)
        if len(kept) >= most or count >= len(boxes):
            return kept[:most]
        count *= 3


def unsuppressed(xyxy: Array, labels: Array) -> Array:
    """The indices of the upright boxes, given best first, that NMS keeps within each class.

    OpenCV does it, since importing torchvision would add half to the start-up time.
    """
    apart = np.hstack([xyxy[:, :2] + 1e6 * labels[:, None], xyxy[:, 2:] - xyxy[:, :2]])
    ranks = np.arange(len(apart), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(apart, ranks, 0, NMS_IOU), np.int64)  # type: ignore[arg-type]


def _plain(boxes: Tensor, labels: Tensor) -> Tensor:
    return torch.from_numpy(unsuppressed(boxes.cpu().numpy(), labels.cpu().numpy())).to(boxes.device)


def _oriented(boxes: Tensor, labels: Tensor) -> Tensor:
    """As Ultralytics: a box goes if any better one of its class overlaps it, by ProbIoU."""
    beaten = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
    for start in range(0, len(boxes), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        rivals = (upstream.batch_probiou(boxes[rows], boxes[start:]) >= NMS_IOU) & (
            labels[rows, None] == labels[start:]
        )
        beaten[start:] |= rivals.triu(1).any(0)
    return (~beaten).nonzero()[:, 0]
