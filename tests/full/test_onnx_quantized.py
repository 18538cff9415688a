"""What ONNX Runtime's quantisers write runs in integers, as close to float32 as it does there."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import graphcore as gx

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
net (float[2, 3, 12, 13] x) => (float[2, 40] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, square, bias)
    d = Add(b, c)
    e = Conv<pads = [1, 0, 1, 2], group = 32>(d, depthwise)
    f = Conv<strides = [2, 2], pads = [1, 1, 1, 1], group = 2>(e, grouped, bias)
    h = GlobalAveragePool(f)
    i = Flatten(h)
    j = MatMul(i, matrix)
    y = Gemm<transB = 1>(j, head, shift)
}
"""
WEIGHTS = {
    "stem": (32, 3, 3, 3),
    "square": (32, 32, 3, 3),
    "depthwise": (32, 1, 3, 3),
    "grouped": (32, 16, 3, 3),
    "bias": (32,),
    "matrix": (32, 50),
    "head": (40, 50),
    "shift": (40,),
}
RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((8, 2, 3, 12, 13), np.float32)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model, path = parser.parse_model(MODEL), tmp_path_factory.mktemp("float") / "model.onnx"
    for name, shape in WEIGHTS.items():
        array = RNG.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def static(form, activations, weights, per_channel):
    def write(source, path):
        batches = ({"x": x} for x in IMAGES)
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        types = {"activation_type": activations, "weight_type": weights}
        quantization.quantize_static(source, path, reader, form, per_channel=per_channel, **types)

    return write


QUANTISERS = {
    "QDQ": static(QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
    "QDQ by channel": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True),
    "QDQ unsigned": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, True),
    "QOperator": static(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
    "dynamic": lambda *paths: quantization.quantize_dynamic(*paths, weight_type=QuantType.QUInt8),
}


def theirs(path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or AVX2 would saturate.
    session = onnxruntime.InferenceSession(path, options)
    return np.array([session.run(None, {"x": x})[0] for x in IMAGES])


@pytest.mark.parametrize("name", QUANTISERS)
def test_it_multiplies_bytes_and_is_as_close_to_float32(source, tmp_path, name, backend):
    QUANTISERS[name](source, path := tmp_path / "quantised.onnx")
    program = gx.load(path).compile(backend=backend)
    found, peers, exact = np.array([program(x)["y"] for x in IMAGES]), theirs(path), theirs(source)
    assert np.std(found - exact) < 1.05 * np.std(peers - exact)
    assert np.std(found - peers) < 0.5 * np.std(peers - exact)
    products = [
        node for node in program.module.live_nodes() if node.op.name in ("contract", "convolve")
    ]
    assert sum(node.dtype == "int32" for node in products) >= 5
