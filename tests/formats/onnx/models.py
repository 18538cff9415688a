"""Small ONNX models, written in onnx's own text syntax."""

import numpy as np
from onnx import numpy_helper, parser

from graphcore.formats.onnx import load_onnx


def model(text, opset=18, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n'
    proto = parser.parse_model(f"{header}main {text}")
    for name, value in initializers.items():
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype == float else array
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto


def load(text, opset=18, **initializers):
    return load_onnx(model(text, opset, **initializers))


def run(graph, backend="numpy", **inputs):
    """The output `y`."""
    return graph.compile(backend=backend)(inputs)["y"]
