"""From candidates to detections, by non-maximum suppression (NMS).

Ultralytics' own NMS gives up after a time limit, which attacks would exploit.
"""

import cv2
import numpy as np
import torch
from torch import Tensor

from advyolo.core.boxes import Array, Boxes, hull
from advyolo.core.overlap import overlap_of
from advyolo.networks import upstream

MIN_SCORE = 0.001
NMS_IOU = 0.7
_MAX_CANDIDATES = 30_000
_ROWS_AT_ONCE = 512
_LARGE_BATCH = 16
_CLASS_OFFSET = 1e6  # pixels that keep the boxes of different classes apart


def select(boxes: Tensor, scores: Tensor, max_detections: int, suppress: bool = True) -> Boxes:
    """Pick one image's best detections from scores [A, C] and boxes.

    Boxes are upright corners [A, 4], or (x, y, w, h, angle) [A, 5]. Each class of a box counts as its own candidate.
    """
    rows, labels = (scores > MIN_SCORE).nonzero(as_tuple=True)
    order = scores[rows, labels].argsort(descending=True, stable=True)[:_MAX_CANDIDATES]
    rows = rows[order]
    labels = labels[order]
    boxes = boxes[rows]
    scores = scores[rows, labels]
    chosen = _survivors(boxes, labels, max_detections) if suppress else slice(max_detections)
    return as_boxes(boxes[chosen], scores[chosen], labels[chosen])


def select_each(boxes: Tensor, scores: Tensor, max_detections: int, suppress: bool = True) -> list[Boxes]:
    """Pick the detections of each image of a batch, on the host or on the device, whichever is faster."""
    # NMS on the device costs the same launches for any batch, so it pays only for a large one. It is for upright boxes.
    device_pays = not suppress or (boxes.shape[2] == 4 and len(boxes) >= _LARGE_BATCH)
    if boxes.is_cpu or not device_pays:
        return [select(*image, max_detections, suppress) for image in zip(boxes, scores, strict=True)]
    found = []
    for rows in selected_rows(boxes, scores, max_detections, suppress).cpu():
        detected = rows[rows[:, -2] > MIN_SCORE]
        found.append(as_boxes(detected[:, :-2], detected[:, -2], detected[:, -1]))
    return found


def selected_rows(boxes: Tensor, scores: Tensor, max_detections: int, suppress: bool) -> Tensor:
    """Pick each image's best detections as rows of a box, a score and a label, without reading the device back.

    Every image gets the same number of rows. Those that it has no detection for score 0.
    """
    classes = scores.shape[2]
    ranked, order = scores.flatten(1).sort(descending=True, stable=True)
    ranked = ranked[:, :_MAX_CANDIDATES]
    order = order[:, :_MAX_CANDIDATES]
    labels = order % classes
    ranked_boxes = boxes.take_along_dim((order // classes)[..., None], 1)
    rows = torch.cat([ranked_boxes, ranked[..., None], labels[..., None]], 2)
    if not suppress:
        return rows[:, :max_detections]
    remaining = ranked.clone()
    corners = ranked_boxes.permute(2, 0, 1).contiguous()
    chosen = []
    for _ in range(min(max_detections, ranked.shape[1])):
        score, index = remaining.max(1, keepdim=True)
        best = rows.take_along_dim(index[..., None], 1)
        overlapping = overlap_of(corners, best[..., :4].permute(2, 0, 1)).iou > NMS_IOU
        remaining.masked_fill_(overlapping & (labels == best[..., 5]), 0).scatter_(1, index, 0)
        chosen.append(best.masked_fill(score[..., None] <= 0, 0))
    return torch.cat(chosen, 1)


def as_boxes(boxes: Tensor, scores: Tensor, labels: Tensor) -> Boxes:
    """Bring detections to the host. Boxes are as `select` takes them."""
    corners = upstream.xywhr2xyxyxyxy(boxes).cpu().numpy() if boxes.shape[1] == 5 else None
    xyxy = boxes.cpu().numpy() if corners is None else hull(corners)
    return Boxes.of(xyxy, labels.cpu().numpy(), scores.cpu().numpy(), corners=corners)


def upright(boxes: Tensor) -> Tensor:
    """Return corners [..., 4] around boxes as `select` takes them."""
    if boxes.shape[-1] == 4:
        return boxes
    corners = upstream.xywhr2xyxyxyxy(boxes)
    return torch.cat([corners.amin(-2), corners.amax(-2)], -1)


def unsuppressed(xyxy: Array, labels: Array) -> Array:
    """Return the indices of the upright boxes, given best first, that NMS keeps within each class.

    OpenCV does it, since importing torchvision would add half to the start-up time.
    """
    rectangles = np.hstack([xyxy[:, :2] + _CLASS_OFFSET * labels[:, None], xyxy[:, 2:] - xyxy[:, :2]])
    ranks = np.arange(len(rectangles), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, ranks, 0, NMS_IOU), np.int64)  # type: ignore[arg-type]


def _survivors(boxes: Tensor, labels: Tensor, max_detections: int) -> Tensor:
    """Return the indices of the first boxes that NMS keeps.

    Boxes come best first and only better ones suppress, so NMS runs on ever more of them until enough survive.
    """
    suppress = _unsuppressed_oriented if boxes.shape[1] == 5 else _unsuppressed_upright
    count = 4 * max_detections
    while True:
        survivors = suppress(boxes[:count], labels[:count])
        if len(survivors) >= max_detections or count >= len(boxes):
            return survivors[:max_detections]
        count *= 3


def _unsuppressed_upright(boxes: Tensor, labels: Tensor) -> Tensor:
    return torch.from_numpy(unsuppressed(boxes.cpu().numpy(), labels.cpu().numpy())).to(boxes.device)


def _unsuppressed_oriented(boxes: Tensor, labels: Tensor) -> Tensor:
    """Suppress as Ultralytics does: a box goes if any better one of its class overlaps it, by ProbIoU."""
    beaten = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
    for start in range(0, len(boxes), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        overlapping = upstream.batch_probiou(boxes[rows], boxes[start:]) >= NMS_IOU
        same_class = labels[rows, None] == labels[start:]
        beaten[start:] |= (overlapping & same_class).triu(1).any(0)
    return (~beaten).nonzero()[:, 0]
