"""Reading an ONNX file so that it has one output, whose rows hold boxes and scores side by side."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from advyolo.core.errors import InputError, unknown
from advyolo.detectors.onnx.layout import Layout


def joined(path: Path, layout: Layout) -> onnx.ModelProto:
    """With the layout's `outputs` as its only one, and the second of them turned from logits into scores."""
    model = onnx.load(path)
    if not layout.outputs:
        return model
    graph = model.graph
    parts = []

    def added(operator: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(operator, inputs, [f"advyolo-{len(graph.node)}"], **attributes))
        return graph.node[-1].output[0]

    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1], np.int64), "advyolo-rows"))
    for name in layout.outputs:
        if name not in (known := [output.name for output in graph.output]):
            raise InputError(f"{path}: {unknown('output', name, known)}")
        parts.append(added("Reshape", added("Cast", name, to=TensorProto.FLOAT), "advyolo-rows"))
    if layout.scores != "probabilities":
        parts[1] = added("Sigmoid", parts[1]) if layout.scores == "logits" else added("Softmax", parts[1], axis=2)
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(added("Concat", *parts, axis=2), TensorProto.FLOAT, None))
    return model


def external_data(path: Path) -> list[Path]:
    """The files that hold weights of this model."""
    try:
        tensors = onnx.external_data_helper._get_all_tensors(onnx.load(path, "protobuf", load_external_data=False))
    except Exception:  # loading it words the error
        return []
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    files = (
        path.parent / place for place in sorted(places) if not Path(place).anchor and ".." not in Path(place).parts
    )
    return [file for file in files if file.is_file()]
