"""An ONNX graph as a PyTorch module whose gradients can be used."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx2fx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx

from advyolo.detectors.cpu_layers import doubled, steered_silu, with_plain_gradient
from advyolo.detectors.onnx.editing import normalised
from advyolo.detectors.onnx.rounding import dequantise_weights, quantised
from advyolo.detectors.onnx.runner import Runner

Operator = Callable[..., Tensor]


def read(runner: Runner) -> onnx.ModelProto:
    """Read a runner's graph in float32, and with plain names, since PyTorch makes attributes of them."""
    model = normalised(runner.path, runner.layout, runner.entry.size)
    _tidy(model.graph, {"": ""})
    dequantise_weights(model.graph)
    return model


def _tidy(graph: onnx.GraphProto, new_names: dict[str, str]) -> None:
    """Rename every value of a graph and its branches, and turn float16 into float32."""

    def renamed(name: str) -> str:
        return new_names.setdefault(name, f"value{len(new_names)}")

    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        value.name = renamed(value.name)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        tensor.name = renamed(tensor.name)
        _widen(tensor)
    for node in graph.node:
        node.name = ""
        node.input[:] = [renamed(name) for name in node.input]
        node.output[:] = [renamed(name) for name in node.output]
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.HasField("t"):
                _widen(attribute.t)
            elif attribute.HasField("g"):
                _tidy(attribute.g, new_names)


def _widen(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def with_outputs(model: onnx.ModelProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """Copy a model with these outputs, and only the nodes that they need."""
    model = copy.deepcopy(model)
    makers = {name: node for node in model.graph.node for name in node.output}
    needed = set()
    waiting = list(outputs)
    while waiting:
        name = waiting.pop()
        if name and name in makers and name not in needed:  # an optional input that is left out has no name
            needed.add(name)
            waiting += _inputs_of(makers[name])
    for index in reversed(range(len(model.graph.node))):
        if needed.isdisjoint(model.graph.node[index].output):
            del model.graph.node[index]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return model


def _inputs_of(node: onnx.NodeProto) -> set[str]:
    """Name the values that a node reads, also inside its branches."""
    names = set(node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            names |= _inputs_of(inner)
    return names


def converted(
    model: onnx.ModelProto, device: torch.device, dtype: torch.dtype, traced_batch: int | None
) -> fx.GraphModule:
    """Make a module that gives the model's first output, and then the last stages of its backbone.

    Run it under autocast. With `traced_batch`, a shape that begins with that number is taken to mean a batch of any
    size. That is a guess, which the caller must check.
    """
    module = onnx2fx.convert(with_outputs(model, [model.graph.output[0].name, *_stages(model.graph)])).to(device)
    for node in list(module.graph.nodes):
        operator = _operator(node)
        function: Any = node.target
        if operator == "Conv":
            _convert_weights(module, node, dtype)
        elif operator == "Sigmoid":
            _replace_sigmoid(module, node)
        elif operator == "BatchNormalization":
            node.target = _with_plain_gradient(function)
        elif operator == "QuantizeLinear":
            node.target = quantised
        elif operator == "Gather":
            node.target = _with_negative_indices(function)
        elif operator == "Reshape" and traced_batch:
            node.target = _for_any_batch(function, traced_batch)
        elif operator == "Resize" and _only_doubles(module, node):
            _replace(node, doubled, node.args[0])
    module.recompile()
    return module


def _operator(node: fx.Node) -> str | None:
    """Name the ONNX operator that a node came from."""
    return node.meta.get("onnx_op_type") if node.op == "call_function" else None


def _replace(node: fx.Node, function: Operator, argument: Any) -> None:
    node.target = function
    node.args = (argument,)
    node.kwargs = {}


def _convert_weights(module: fx.GraphModule, convolution: fx.Node, dtype: torch.dtype) -> None:
    """Store a convolution's own weights in the precision and the order in which it runs fastest."""
    for weights in convolution.all_input_nodes[1:]:
        if weights.op == "get_attr" and len(weights.users) == 1:
            values = getattr(module, str(weights.target)).to(dtype)
            memory_format = torch.channels_last if values.ndim == 4 else torch.preserve_format
            setattr(module, str(weights.target), values.to(memory_format=memory_format))


def _replace_sigmoid(module: fx.GraphModule, sigmoid: fx.Node) -> None:
    """Fuse a sigmoid that is half of a SiLU, and keep any other from saturating."""
    (x,) = sigmoid.all_input_nodes
    user = next(iter(sigmoid.users))
    if len(sigmoid.users) == 1 and _operator(user) == "Mul" and set(user.all_input_nodes) == {x, sigmoid}:
        _replace(user, steered_silu, x)
        module.graph.erase_node(sigmoid)
    else:
        _replace(sigmoid, _unsaturated_sigmoid, x)


def _unsaturated_sigmoid(x: Tensor) -> Tensor:
    """Never round to 0 or 1, so that the most confident scores keep their logits' gradients."""
    x = x.float().nan_to_num()
    return (x.detach().clamp(-30, 12) + (x - x.detach())).sigmoid()


def _with_plain_gradient(normalise: Operator) -> Operator:
    return lambda *arguments, **keywords: with_plain_gradient(normalise(*arguments, **keywords))


def _with_negative_indices(gather: Operator) -> Operator:
    """Let an index count from the end, as ONNX allows and onnx2fx does not."""
    return lambda data, indices, axis: gather(data, indices % max(1, data.shape[axis]), axis)


def _for_any_batch(reshape: Operator, traced_batch: int) -> Operator:
    """Let a reshape that was traced with one size of batch take any."""

    def reshaped(x: Tensor, shape: Tensor, *more: Any) -> Tensor:
        sides = shape.tolist()
        if sides and sides[0] == traced_batch and x.ndim > 2:
            sides[0] = len(x)
        return reshape(x, sides, *more)

    return reshaped


def _only_doubles(module: fx.GraphModule, resize: fx.Node) -> bool:
    constants = [getattr(module, str(each.target)).tolist() for each in resize.all_input_nodes if each.op == "get_attr"]
    return "nearest" in resize.args and [1, 1, 2, 2] in constants


def _stages(graph: onnx.GraphProto) -> list[str]:
    """Name the backbone's last three maps: those that are halved on the way down, and the first that is enlarged."""
    stages = []
    for node in graph.node:
        strides = next((attribute.ints for attribute in node.attribute if attribute.name == "strides"), [1])
        if node.op_type == "Resize" or max(strides) > 1:
            stages.append(node.input[0])
        if node.op_type == "Resize":
            break
    return list(dict.fromkeys(stages))[-3:]
