"""The ops of `com.microsoft` give what ONNX Runtime gives."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

import graphcore as gx
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.onnx import load_onnx

RNG = np.random.default_rng(0)


def f(*shape):
    return RNG.normal(size=shape).astype("float32")


def u8(*shape):
    return RNG.integers(256, size=shape, dtype="uint8")


def i32(values):
    return np.array(values, "int32")


def quantized(*shape):
    return [u8(*shape), np.float32(0.02), np.uint8(120)]


def case(op, *inputs, outputs=(0,), **attributes):
    return pytest.param(op, inputs, outputs, attributes, id=op)


OUT = np.float32(0.03), np.uint8(100)
ANGLES = f(12, 8), f(12, 8)
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": (0, 1, 2)}
FEW_BITS = {"K": 40, "N": 6, "block_size": 16}

CASES = [
    case("Gelu", f(2, 5)),
    case("BiasGelu", f(2, 5), f(5)),
    case("FastGelu", f(2, 5), f(5)),
    case("QuickGelu", f(2, 5), alpha=1.3),
    case(".SimplifiedLayerNormalization", f(2, 3, 8), f(8), epsilon=0.1),
    case("SkipLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), f(8), f(8), outputs=(0, 3)),
    case("SkipSimplifiedLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), f(8), outputs=(0, 3)),
    case(
        "EmbedLayerNormalization",
        *(i32([[1, 4, 2]]), i32([[0, 1, 1]]), f(5, 8), f(4, 8), f(2, 8), f(8), f(8)),
        i32([[1, 1, 0]]),
        outputs=(0, 1),
    ),
    case("FusedMatMul", f(2, 4, 3), f(5, 2, 4), alpha=0.5, transA=1, transB=1, transBatchB=1),
    case(
        "FusedGemm", f(2, 4), f(3, 4), f(3), transB=1, activation="LeakyRelu", activation_alpha=0.2
    ),
    case("FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), f(1, 3, 3, 3), activation="Relu"),
    case("Attention", f(2, 3, 8), f(8, 24), f(24), i32([3, 2]), num_heads=2),
    case("Attention", f(2, 3, 8), f(8, 20), f(20), num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
    case(
        "Attention",
        *(f(1, 2, 8), f(8, 24), f(24), i32([[0, 1, 1, 1, 1]]), f(2, 1, 2, 3, 4)),
        outputs=(0, 1),
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "MultiHeadAttention",
        *(f(2, 3, 8), f(2, 4, 8), f(2, 4, 6), f(22), i32([[1, 1, 0, 1]] * 2), f(1, 2, 3, 4)),
        num_heads=2,
    ),
    case("RotaryEmbedding", f(2, 3, 32), np.array([2]), *ANGLES),
    case("RotaryEmbedding", f(1, 2, 3, 16), np.array([[5, 0, 7]]), *ANGLES, interleaved=1),
    case(
        "GroupQueryAttention",
        *(f(2, 3, 64), f(2, 3, 32), f(2, 3, 32), None, None, i32([2, 2]), i32(3)),
        **GROUPS,
        local_window_size=2,
    ),
    case(
        "GroupQueryAttention",
        *(f(1, 1, 128), None, None, f(1, 2, 4, 16), f(1, 2, 4, 16), i32([4]), i32(5), *ANGLES),
        **GROUPS,
        do_rotary=1,
    ),
    case("QLinearAdd", *quantized(3, 4), *quantized(4), *OUT),
    case("QLinearMul", *quantized(3, 4), *quantized(3, 1), *OUT),
    case("QLinearSigmoid", *quantized(3, 4), *OUT),
    case("QLinearLeakyRelu", *quantized(3, 4), *OUT, alpha=0.3),
    case("QLinearSoftmax", *quantized(3, 4), np.float32(1 / 256), np.uint8(0), opset=13),
    case("QLinearGlobalAveragePool", *quantized(1, 4, 4, 3), *OUT, channels_last=1),
    case("QLinearAveragePool", *quantized(1, 2, 5, 5), *OUT, kernel_shape=[2, 2], strides=[2, 1]),
    case("QLinearConcat", *OUT, *quantized(2, 3), *quantized(1, 3), axis=0),
    case("QGemm", *quantized(2, 5), *quantized(3, 5), i32([900, -70, 0]), *OUT, transB=1),
    case("MatMulIntegerToFloat", u8(2, 5), u8(5, 3), OUT[0], abs(f(3)) / 99, OUT[1], u8(3), f(3)),
    case("DynamicQuantizeMatMul", f(2, 5), *quantized(5, 3), f(3)),
    case("MatMulNBits", f(2, 40), u8(6, 3, 8), f(18), **FEW_BITS, bits=4, weight_prepacked=0),
    case("MatMulNBits", f(2, 40), u8(6, 3, 8), f(18), u8(12), None, f(6), **FEW_BITS, bits=4),
    case(
        "QLinearAveragePool", *quantized(1, 2, 5), *OUT, kernel_shape=[2], strides=[2], ceil_mode=1
    ),
    case("NhwcMaxPool", u8(1, 5, 4, 2), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("QLinearConv", *quantized(1, 4, 4, 2), *quantized(3, 2, 2, 2), *OUT, channels_last=1),
    case("QLinearWhere", f(3, 4) > 0, *quantized(3, 4), *quantized(4), *OUT),
    case(
        "QAttention",
        *(u8(2, 3, 8), u8(8, 24), f(24), OUT[0] / 3, OUT[0] / 3, i32([3, 2]), OUT[1], OUT[1]),
        num_heads=2,
    ),
    case(
        "QEmbedLayerNormalization",
        *(i32([[1, 4, 2]]), i32([[0, 1, 1]]), u8(5, 8), u8(4, 8), u8(2, 8), u8(8), u8(8)),
        *(i32([[1, 1, 0]]), *abs(f(5)) / 99, *u8(5)),
        outputs=(0, 1),
    ),
    case(
        "DynamicQuantizeLSTM",
        *(f(3, 2, 4), u8(2, 4, 12), u8(2, 3, 12), f(2, 24), None, f(2, 2, 3), None, None),
        *(abs(f(2)) / 99, u8(2), abs(f(2, 12)) / 99, np.full((2, 12), 128, "uint8")),
        outputs=(0, 1, 2),
        hidden_size=3,
        direction="bidirectional",
    ),
]


def one_node(op, inputs, outputs, attributes):
    feed = {f"x{at}": np.asarray(x) for at, x in enumerate(inputs) if x is not None}
    node = helper.make_node(
        op.lstrip("."),
        [f"x{at}" * (x is not None) for at, x in enumerate(inputs)],
        [f"y{at}" * (at in outputs) for at in range(max(outputs) + 1)],
        domain="" if "." in op else "com.microsoft",
        **attributes,
    )
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{at}") for at in outputs]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "main", given, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES)
def test_it_matches_onnx_runtime(op, inputs, outputs, attributes, backend):
    model, feed = one_node(op, inputs, outputs, attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Each thread of an LSTM quantises its own rows.
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    found = load_onnx(model).compile(backend=backend)(feed).values()
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        step = 1 if ours.dtype == "uint8" else 1e-4  # A value at a tie may round either way.
        assert_allclose(ours.astype(float), theirs.astype(float), 1e-4, step, strict=True)


def test_few_bits_round_their_other_operand_as_onnx_runtime_does(backend):
    inputs = f(5, 96), u8(19, 3, 16), f(57), u8(38)
    model, feed = one_node(
        "MatMulNBits", inputs, (0,), {"K": 96, "N": 19, "block_size": 32, "accuracy_level": 4}
    )
    while len(model.graph.input) > 1:  # Only with stored weights does ONNX Runtime use integers.
        name = model.graph.input.pop().name
        model.graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert_allclose(load_onnx(model).compile(backend=backend)(feed)["y0"], expected, atol=1e-3)


def test_a_gradient_bypasses_that_rounding(backend):
    inputs, slopes = (f(5, 96), u8(19, 3, 16), f(57)), []
    for level in 0, 4:
        options = {"K": 96, "N": 19, "block_size": 32, "accuracy_level": level}
        model, feed = one_node("MatMulNBits", inputs, (0,), options)
        graph = load_onnx(model)
        x = graph.tensor(next(iter(feed)))
        slope = gx.grad(graph.tensor("y0").sum(), x)[x]
        slopes.append(graph.compile(slope, backend=backend)(feed))
    assert_allclose(*slopes, rtol=1e-5)


def test_an_option_that_it_would_ignore_is_refused():
    with pytest.raises(UnsupportedError, match="attribute 'twist'"):
        load_onnx(one_node("Gelu", [f(2)], (0,), {"twist": 1})[0])
    with pytest.raises(UnsupportedError, match="with 3 inputs"):
        load_onnx(one_node("Gelu", [f(2)] * 3, (0,), {})[0])
