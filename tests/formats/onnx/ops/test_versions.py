"""What ops mean at the older opsets, and at edges that the node tests leave out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphcore.ir import ops
from graphcore.ir.node import ancestry
from tests.formats.onnx.models import load, run


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5)])
def test_softmax_takes_the_trailing_axes_as_one_before_opset_13(opset, expected, backend):
    g = load("(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }", opset)
    assert_array_equal(run(g, backend, x=np.zeros((1, 2, 2))), np.full((1, 2, 2), expected))


def test_integer_division_truncates(backend):
    g = load("(int32[5] a, int32[5] b) => (int32[5] y) { y = Div(a, b) }")
    found = run(g, backend, a=[-9, 9, -9, -8, -(2**31)], b=[4, -4, -4, 4, 3])
    assert_array_equal(found, [-2, -2, 2, -2, -715827882])


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (9, "Slice<starts = [1], ends = [9], axes = [1]>(x)", [[2, 3, 4]]),
        (9, "Upsample(x, doubled)", [[1, 1, 2, 2, 3, 3, 4, 4]]),
        (10, 'Resize<mode = "linear">(x, doubled)', [[1, 1.5, 2, 2.5, 3, 3.5, 4, 4]]),
        (10, "Clip<min = 2.0>(x)", [[2, 2, 3, 4]]),
        (10, "Pad<pads = [0, 1, 0, -1], value = 7.0>(x)", [[7, 1, 2, 3]]),
        (11, "Squeeze<axes = [0]>(x)", [1, 2, 3, 4]),
        (11, "Unsqueeze<axes = [-1]>(x)", [[[1], [2], [3], [4]]]),
        (11, "ReduceSum<axes = [1], keepdims = 0>(x)", [10]),
        (17, "ReduceMax<axes = [0]>(x)", [[1, 2, 3, 4]]),
        (11, "Hardmax<axis = 0>(x)", [[0, 0, 0, 1]]),
        (13, "Hardmax<axis = 0>(x)", [[1, 1, 1, 1]]),
        (9, "HardSigmoid<alpha = 0.25, beta = 0.25>(x)", [[0.5, 0.75, 1, 1]]),
        (9, "Shrink<lambd = 2.0, bias = 1.0>(x)", [[0, 0, 2, 3]]),
        (9, ", rest = TopK<k = 2>(x)", [[4, 3]]),
        (11, ", rest = Split<axis = 1, split = [3, 1]>(x)", [[1, 2, 3]]),
    ],
)
def test_older_versions(opset, node, expected):
    line = f"y{node}" if node.startswith(",") else f"y = {node}"
    g = load(f"(float[1, 4] x) => (y) {{ {line} }}", opset, doubled=[1.0, 2])
    assert_array_equal(run(g, x=[[1, 2, 3, 4]]), np.array(expected, "float32"), strict=True)


@pytest.mark.parametrize(
    ("node", "composite"),
    [
        ("Softmax(x)", ops.softmax),
        ("Gelu(x)", ops.gelu),
        ("LayerNormalization(x, scale)", ops.standardize),
        ("Attention<is_causal = 1>(x, x, x)", ops.attention),
        ("Conv(x, x)", ops.convolve),
    ],
)
def test_ops_become_the_composites_that_they_name(node, composite):
    g = load(f"(float[1, 2, 3, 4] x) => (y) {{ y = {node} }}", 23, scale=np.ones(4))
    assert composite in {node.op for node in ancestry([g.outputs["y"].node])}


@pytest.mark.parametrize(("axis", "keep"), [(1, 1), (0, 1), (1, 0)])
def test_the_log_of_a_shifted_sum_is_right_whichever_peak_it_is_shifted_by(axis, keep):
    g = load(
        f"""(float[3, 3] x) => (y) {{
            peak = ReduceMax<axes = [{axis}], keepdims = {keep}>(x)
            shifted = Sub(x, peak) powers = Exp(shifted)
            total = ReduceSum<axes = [1]>(powers) y = Log(total)
        }}""",
        11,
    )
    x = np.array([[0.0, -30, -31], [1, 2, 2], [4, 3, 5]])
    expected = np.log(np.exp(x - x.max(axis, keepdims=bool(keep))).sum(1, keepdims=True))
    by_own_peak = (axis, keep) == (1, 1)  # Only then is a log of 1e-13 within float32's reach.
    assert_allclose(run(g, x=x), expected, rtol=2e-3, atol=0 if by_own_peak else 1e-7)


def test_a_scale_is_the_decimal_that_it_was_written_as():
    g = load('(float[n] x) => (y) { y = Resize(x, "", scales) }', scales=[0.7])
    assert_array_equal(run(g, x=np.arange(10.0)), [0, 2, 3, 4, 6, 7, 9])


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_a_scatter_keeps_nan_among_repeated_indices(reduction, backend):
    g = load(
        f'(float[2] x, float[4] new) => (y) {{ y = ScatterElements<reduction = "{reduction}">'
        "(x, at, new) }",
        at=[0, 0, 1, 1],
    )
    found = run(g, backend, x=[0, 0], new=[np.nan, 1, 3, -3])
    assert_array_equal(found, [np.nan, 3 if reduction == "max" else -3])
