"""Gradients through a model that is quantised to 8 bits: its rounding is kept, but is the identity going back."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor


def dequantise_weights(graph: onnx.GraphProto) -> None:
    """Once, and by channel, which onnx2fx does not do."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "DequantizeLinear" and all(name in stored for name in node.input):
            whole, scale, zero = [*(numpy_helper.to_array(stored[name]) for name in node.input), np.zeros(())][:3]
            axis = next((helper.get_attribute_value(each) for each in node.attribute if each.name == "axis"), 1)
            along = [-1 if at == axis % whole.ndim else 1 for at in range(whole.ndim)]
            along = along if scale.size > 1 else []
            values = (whole.astype(np.float32) - zero.reshape(along if zero.size > 1 else [])) * scale.reshape(along)
            graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), node.output[0]))
            del graph.node[index]


def quantised(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """QuantizeLinear, in float32."""
    limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    steps = x.float() / scale
    steps = steps + (steps.round() - steps).detach()
    return (steps if zero is None else steps + zero).clamp(limits.min, limits.max)
