"""An ONNX graph as a PyTorch module, and the cuts that leave out its top-k or NMS."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx2fx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx

from advyolo.detectors.cpu_layers import doubled, steered_silu, with_plain_gradient
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.onnx.outputs import joined
from advyolo.detectors.onnx.rounding import dequantise_weights, quantised

_CUTS = 3  # the scores' sigmoid is the last, but for those of key points and angles
_CERTAIN = 20.0


def read(path: Path, layout: Layout) -> onnx.ModelProto:
    """In float32, and with plain names, since PyTorch makes attributes of them."""
    model = joined(path, layout)
    _tidy(model.graph, {"": ""})
    dequantise_weights(model.graph)
    return model


def _tidy(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    def plain(name: str) -> str:
        return names.setdefault(name, f"value{len(names)}")

    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        value.name = plain(value.name)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        tensor.name = plain(tensor.name)
        _widen(tensor)
    for node in graph.node:
        node.name = ""
        node.input[:] = [*map(plain, node.input)]
        node.output[:] = [*map(plain, node.output)]
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.HasField("t"):
                _widen(attribute.t)
            elif attribute.HasField("g"):
                _tidy(attribute.g, names)


def _widen(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def _reads(node: onnx.NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return {*node.input}.union(*map(_reads, inner))


def giving(model: onnx.ModelProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """A copy with these outputs, and only the nodes that they need."""
    model = copy.deepcopy(model)
    needed = set()
    waiting = list(outputs)
    makers = {name: node for node in model.graph.node for name in node.output}
    while waiting:
        if (name := waiting.pop()) and name not in needed:
            needed.add(name)
            waiting += _reads(makers[name]) if name in makers else ()
    for index in reversed(range(len(model.graph.node))):
        if needed.isdisjoint(model.graph.node[index].output):
            del model.graph.node[index]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return model


def cuts(model: onnx.ModelProto) -> Iterator[tuple[onnx.ModelProto, onnx.ModelProto]]:
    """Guesses at where boxes and scores stand side by side before the graph selects among them.

    Each is the graph up to there, and a trial: the whole graph with those scores made certain, so that it detects
    something in any image, which gives both its output and the guess.
    """
    nodes = list(model.graph.node)
    gates = {frozenset(node.input) for node in nodes if node.op_type == "Mul"}
    sigmoids = [node for node in nodes if node.op_type == "Sigmoid" and {*node.input, *node.output} not in gates]
    for sigmoid in sigmoids[::-1][:_CUTS]:
        place = nodes.index(sigmoid)
        dense = sigmoid.output[0]
        trial = copy.deepcopy(model)
        for node in nodes[place:]:
            if node.op_type == "Concat" and dense in node.input:
                dense = node.output[0]
        if dense == sigmoid.output[0]:  # RT-DETR gathers its boxes by the best scores, and never joins them
            gathered = [node.input[0] for node in nodes[place:] if node.op_type == "GatherElements"]
            trial.graph.node.append(helper.make_node("Concat", [*gathered[-1:], dense], ["dense"], axis=-1))
            dense = "dense"
        cut = giving(trial, [dense])
        trial.graph.initializer.append(numpy_helper.from_array(np.array(_CERTAIN, np.float32), "certain"))
        trial.graph.node[place].input[0] = "raised"
        trial.graph.node.insert(place, helper.make_node("Add", [sigmoid.input[0], "certain"], ["raised"]))
        yield cut, giving(trial, [model.graph.output[0].name, dense])


def converted(
    model: onnx.ModelProto, device: torch.device, dtype: torch.dtype, traced_batch: int | None
) -> fx.GraphModule:
    """It gives the model's first output, and then the last stages of its backbone. Run it under autocast.

    With `traced_batch`, a shape that begins with that number is taken to mean the batch, of any size. That is a guess.
    """
    module = onnx2fx.convert(giving(model, [model.graph.output[0].name, *_stages(model.graph)])).to(device)
    for node in list(module.graph.nodes):
        if _is(node, "Conv"):
            for weights in node.all_input_nodes[1:]:
                if weights.op == "get_attr" and len(weights.users) == 1:
                    values = getattr(module, weights.target).to(dtype)
                    form = torch.channels_last if values.ndim == 4 else torch.preserve_format
                    setattr(module, weights.target, values.to(memory_format=form))
        elif _is(node, "Sigmoid"):
            (x,) = node.all_input_nodes
            user = next(iter(node.users))
            if len(node.users) == 1 and _is(user, "Mul") and {*user.all_input_nodes} == {x, node}:
                _become(user, steered_silu, x)
                module.graph.erase_node(node)
            else:
                _become(node, _unsaturated, x)
        elif _is(node, "BatchNormalization"):
            node.target = _then(node.target, with_plain_gradient)
        elif _is(node, "QuantizeLinear"):
            node.target = quantised
        elif _is(node, "Reshape") and traced_batch:
            node.target = _for_any_batch(node.target, traced_batch)
        elif _is(node, "Resize") and _doubles(module, node):
            _become(node, doubled, node.args[0])
    module.recompile()
    return module


def _is(node: fx.Node, operator: str) -> bool:
    return node.op == "call_function" and node.meta.get("onnx_op_type") == operator


def _become(node: fx.Node, function: Any, *arguments: Any) -> None:
    node.target = function
    node.args = arguments
    node.kwargs = {}


def _for_any_batch(reshape: Any, traced_batch: int) -> Any:
    def reshaped(x: Tensor, shape: Tensor, *more: Any) -> Tensor:
        first, *others = shape.tolist()
        return reshape(x, [len(x) if first == traced_batch and x.ndim > 2 else first, *others], *more)

    return reshaped


def _then(first: Any, second: Any) -> Any:
    return lambda *arguments, **named: second(first(*arguments, **named))


def _doubles(module: fx.GraphModule, node: fx.Node) -> bool:
    scales = [getattr(module, str(each.target)).tolist() for each in node.all_input_nodes if each.op == "get_attr"]
    return "nearest" in node.args and [1, 1, 2, 2] in scales


def _unsaturated(x: Tensor) -> Tensor:
    """A sigmoid that never rounds to 0 or 1, so that the most confident scores keep their logits' gradients."""
    x = x.float().nan_to_num()
    return (x.detach().clamp(-30, 12) + (x - x.detach())).sigmoid()


def _stages(graph: onnx.GraphProto) -> list[str]:
    """The maps that are halved on the way down, and the first to be enlarged again."""
    stages = []
    for node in graph.node:
        strides = next((attribute.ints for attribute in node.attribute if attribute.name == "strides"), [1])
        if node.op_type == "Resize" or max(strides) > 1:
            stages.append(node.input[0])
        if node.op_type == "Resize":
            break
    return list(dict.fromkeys(stages))[-3:]
