"""Cutting an ONNX graph before its own top-k or NMS, so that an attack has every candidate."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from advyolo.core.boxes import Boxes, Size, overlaps
from advyolo.detectors.onnx.fitting import misfit
from advyolo.detectors.onnx.graph import with_outputs
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.onnx.runner import Runner
from advyolo.detectors.suppression import as_boxes

_SIGMOIDS_TRIED = 3  # the scores' sigmoid is the last, but for those of key points and angles
_CERTAIN = 20.0  # a logit
_DENSE_FORMS: list[Any] = list(product(("columns", "rows"), ("xywh", "xyxy"), ("pixels", "fractions")))


def before_selection(model: onnx.ModelProto, runner: Runner) -> tuple[onnx.ModelProto, Runner] | None:
    """Return the graph up to its dense candidates, and a runner for it; None if they cannot be found.

    A cut is right if the whole graph's detections are among its candidates.
    """
    for cut, trial in _possible_cuts(model):
        try:
            (final, dense), placement = runner.with_graph(trial.SerializeToString()).run(runner.test_image())
        except Exception:  # a wrong guess need not make a valid graph
            continue
        found = runner.layout.detections(final[0], runner.classes, placement.padded, 10)
        found = found[(found.scores > 0.99) & (found.areas > 0)]
        layout = _dense_layout(runner, dense[0], found, placement.padded) if len(found) else None
        if layout:
            return cut, replace(runner.with_graph(cut.SerializeToString()), layout=layout)
    return None


def _dense_layout(runner: Runner, dense: Tensor, found: Boxes, padded: Size) -> Layout | None:
    """Find the layout in which `dense` holds the box of every detection that was `found`."""
    for output, form, units in _DENSE_FORMS:
        layout = replace(runner.layout, output=output, boxes=form, units=units)
        if misfit(layout, dense, runner.classes, runner.extras, padded) is None:
            boxes, scores = layout.candidates(dense, runner.classes, padded)
            candidates = as_boxes(boxes, scores[:, 0], scores[:, 0])
            if (overlaps(found, candidates).max(1) > 0.999).all():
                return layout
    return None


def _possible_cuts(model: onnx.ModelProto) -> Iterator[tuple[onnx.ModelProto, onnx.ModelProto]]:
    """Guess where boxes and scores stand side by side, from each of the last sigmoids that is not part of a SiLU.

    Each guess is the graph up to there, and a trial. The trial is the whole graph with those scores made certain, so
    that it detects something in any image, and it gives both the detections and the guess.
    """
    nodes = list(model.graph.node)
    products = {frozenset(node.input) for node in nodes if node.op_type == "Mul"}
    sigmoids = [
        index
        for index, node in enumerate(nodes)
        if node.op_type == "Sigmoid" and {*node.input, *node.output} not in products
    ]
    for index in reversed(sigmoids[-_SIGMOIDS_TRIED:]):
        trial = copy.deepcopy(model)
        dense = _joined_with_boxes(trial.graph, index)
        cut = with_outputs(trial, [dense])
        _make_certain(trial.graph, index)
        yield cut, with_outputs(trial, [model.graph.output[0].name, dense])


def _joined_with_boxes(graph: onnx.GraphProto, sigmoid: int) -> str:
    """Name the value in which the scores of the node at `sigmoid` stand beside their boxes, adding one if need be."""
    later = graph.node[sigmoid:]
    scores = joined = later[0].output[0]
    for node in later:
        if node.op_type == "Concat" and joined in node.input:
            joined = node.output[0]
    if joined != scores:
        return joined
    # A DETR gathers its boxes by the best scores, and never joins the two.
    gathered = [node.input[0] for node in later if node.op_type == "GatherElements"]
    graph.node.append(helper.make_node("Concat", [*gathered[-1:], scores], ["dense"], axis=-1))
    return "dense"


def _make_certain(graph: onnx.GraphProto, sigmoid: int) -> None:
    """Raise the logits that enter the node at `sigmoid`."""
    logits = graph.node[sigmoid].input[0]
    graph.initializer.append(numpy_helper.from_array(np.array(_CERTAIN, np.float32), "certain"))
    graph.node[sigmoid].input[0] = "raised"
    graph.node.insert(sigmoid, helper.make_node("Add", [logits, "certain"], ["raised"]))
