"""Editing a copy of an ONNX graph so that it takes only images, and gives one output with a row for each box."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from advyolo.core.boxes import Array, Size
from advyolo.core.errors import InputError, unknown
from advyolo.detectors.onnx.entry import SIZE_INPUT
from advyolo.detectors.onnx.layout import Layout


def normalised(path: Path, layout: Layout, size: Size) -> onnx.ModelProto:
    """Read a model, with those edits that its layout needs. `size` is that of its input."""
    model = onnx.load(path)
    graph = model.graph
    _fix_size_input(graph, size)
    if layout.outputs:
        known = [output.name for output in graph.output]
        for name in layout.outputs:
            if name not in known:
                raise InputError(f"{path}: {unknown('output', name, known)}")
        _set_output(graph, _side_by_side(graph, layout))
    elif layout.numbered:
        _set_output(graph, _rows_of_first_image(graph))
    return model


def _fix_size_input(graph: onnx.GraphProto, size: Size) -> None:
    """Make the size that boxes are scaled to a constant, so that they come in the input's own pixels."""
    for value in list(graph.input):
        if value.name == SIZE_INPUT:
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            graph.initializer.append(numpy_helper.from_array(np.array([size], dtype), SIZE_INPUT))
            graph.input.remove(value)


def _side_by_side(graph: onnx.GraphProto, layout: Layout) -> str:
    """Join the layout's `outputs` as rows, with the second turned from logits into scores."""
    shape = _add_constant(graph, np.array([0, 0, -1], np.int64))
    parts = [_add(graph, "Reshape", _add(graph, "Cast", name, to=TensorProto.FLOAT), shape) for name in layout.outputs]
    if layout.scores == "logits":
        parts[1] = _add(graph, "Sigmoid", parts[1])
    elif layout.scores == "softmax":
        parts[1] = _add(graph, "Softmax", parts[1], axis=2)
    return _add(graph, "Concat", *parts, axis=2)


def _rows_of_first_image(graph: onnx.GraphProto) -> str:
    """Turn rows of an image's index, a box, a label and a score into [1, N, 6]: a box, a score and a label."""
    rows = _add(graph, "Cast", graph.output[0].name, to=TensorProto.FLOAT)
    indices = _add(graph, "Gather", rows, _add_constant(graph, np.array(0, np.int64)), axis=1)
    is_first = _add(graph, "Less", indices, _add_constant(graph, np.array(0.5, np.float32)))
    rows = _add(graph, "Compress", rows, is_first, axis=0)
    rows = _add(graph, "Gather", rows, _add_constant(graph, np.array([1, 2, 3, 4, 6, 5], np.int64)), axis=1)
    return _add(graph, "Reshape", rows, _add_constant(graph, np.array([1, -1, 6], np.int64)))


def _add(graph: onnx.GraphProto, operator: str, *inputs: str, **attributes: Any) -> str:
    """Append a node, and return the name of its result."""
    name = f"advyolo-node-{len(graph.node)}"
    graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
    return name


def _add_constant(graph: onnx.GraphProto, values: Array) -> str:
    name = f"advyolo-constant-{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name


def _set_output(graph: onnx.GraphProto, name: str) -> None:
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def external_data(path: Path) -> list[Path]:
    """List the other files that hold weights of this model, in or below its folder."""
    try:
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
    except Exception:  # loading it words the error
        return []
    places = {Path(entry.value) for each in _tensors(graph) for entry in each.external_data if entry.key == "location"}
    files = [path.parent / place for place in sorted(places, key=str) if not place.anchor and ".." not in place.parts]
    return [file for file in files if file.is_file()]


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    """Yield the constants of a graph and of its branches."""
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            for branch in (attribute.g, *attribute.graphs):
                yield from _tensors(branch)
