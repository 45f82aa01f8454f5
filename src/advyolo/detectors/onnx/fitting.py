"""Whether a model's output can be what a layout says. A wrong layout would give a wrong score without a sign."""

import torch
from torch import Tensor

from advyolo.core.boxes import Size
from advyolo.detectors.onnx.layout import Layout, grid_cells

_MANY = 20  # rows, which are enough to tell by where the boxes lie


def misfit(layout: Layout, output: Tensor, classes: int, extras: int, padded: Size) -> str | None:
    """Say why one image's output cannot be read in this layout, or return None if it can."""
    if output.ndim != 2:
        return "it should have one row or column for each box"
    rows = layout.rows(output)
    width = {"detections": 6, "objectness": 5 + classes}.get(layout.output, 4 + classes)
    if rows.shape[1] != width + extras:
        return f"each box should have {width + extras} values"
    scores = rows[:, 4:5] if layout.output == "detections" else rows[:, 4:width]
    if not ((scores > -1e-3) & (scores < 1.001)).all():
        return "its scores are not between 0 and 1"
    found = rows[(scores > 0).any(1)]  # NMS fills its rows up with zeros
    if layout.output == "detections":
        return wrong_labels(found, classes) or _misplaced(layout, found[:, :4], padded)
    if layout.units == "cells":
        return None if len(grid_cells(padded, len(rows))) else "its boxes are not one for each cell of a grid"
    return _misplaced(layout, found[:, :4], padded)


def wrong_labels(detections: Tensor, classes: int) -> str | None:
    """Say which label of these rows [N, 6] is no class, if any is."""
    labels = detections[detections[:, 4] > 0, 5]
    strays = labels[~torch.isin(labels, torch.arange(classes))]
    if not len(strays):
        return None
    hint = "; if its labels count from 1, begin its names with a line 'background'" if strays.max() == classes else ""
    return f"it gives the label {strays.max():g}{hint}"


def _misplaced(layout: Layout, boxes: Tensor, padded: Size) -> str | None:
    """Say how boxes [N, 4] contradict the layout's units or form, if they do."""
    if not len(boxes):
        return None
    is_dense = layout.output != "detections" and len(boxes) >= _MANY
    if layout.units == "pixels" and is_dense and boxes[:, :2].abs().max() < min(padded) / 4:
        return (
            "its boxes all lie at the corner: for YOLOX's state 'layout: yolox', and for fractions 'units: fractions'"
        )
    if (boxes.abs().max() <= 2) != (layout.units == "fractions"):
        return f"its boxes are not in {layout.units}"
    if len(boxes) < _MANY:
        return None
    if layout.boxes == "xyxy" and (boxes[:, 2:] >= boxes[:, :2]).all(1).float().mean() < 0.25:
        return "its boxes are not corners; state 'boxes: xywh'"
    # Of two corners, the second moves with the first. A size does not move with its centre.
    if layout.boxes == "xywh" and is_dense and (torch.corrcoef(boxes.T).diagonal(2) > 0.9).all():
        return "its boxes are corners; state 'boxes: xyxy'"
    return None
