"""Gradients through a model that is quantised to 8 bits: its rounding is kept, but is the identity going back."""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from advyolo.core.boxes import Array


def dequantise_weights(graph: onnx.GraphProto) -> None:
    """Replace each quantised constant with its values in float32, also by channel, which onnx2fx does not do."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "DequantizeLinear" and all(name in constants for name in node.input):
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            values = _dequantised(axis, *(numpy_helper.to_array(constants[name]) for name in node.input))
            graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
            del graph.node[index]


def _dequantised(axis: int, steps: Array, scale: Array, zero: Array | None = None) -> Array:
    """Compute DequantizeLinear. The scale and the zero are one value, or one for each place along `axis`."""

    def along_axis(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        return values.reshape([-1 if each == axis % steps.ndim else 1 for each in range(steps.ndim)])

    centred = steps.astype(np.float32) - (0 if zero is None else along_axis(zero))
    return np.asarray(centred * along_axis(scale), np.float32)


def quantised(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """Compute QuantizeLinear in float32, with a gradient that passes through the rounding."""
    limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    steps = x.float() / scale
    steps = steps + (steps.round() - steps).detach()
    return (steps if zero is None else steps + zero).clamp(limits.min, limits.max)
