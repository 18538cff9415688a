"""Attributes and sizes that the node tests leave out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore.compilers.passes import run_passes
from graphcore.compilers.recover import recover
from graphcore.formats.onnx import load_onnx
from graphcore.ir import Module, ops
from tests.formats.onnx.models import load, model, run


def test_suppression_of_no_boxes_keeps_none(backend):
    text = """(float[1, 2, 4] b, float[1, 1, 2] s, bool[2] keep) => (y) {
        boxes = Compress<axis = 1>(b, keep) scores = Compress<axis = 2>(s, keep)
        y = NonMaxSuppression(boxes, scores, most)
    }"""
    program = load(text, most=[9]).compile(backend=backend)
    feed = {"b": [[[0, 0, 1, 1], [2, 2, 3, 3]]], "s": [[[-2, -1]]]}
    assert program(**feed, keep=[True, True])["y"].tolist() == [[0, 0, 1], [0, 0, 0]]
    assert program(**feed, keep=[False, False])["y"].shape == (0, 3)


@pytest.mark.parametrize(("op", "sign"), [("ReduceMax", -1), ("ReduceMin", 1)])
def test_the_extreme_of_an_empty_selection_is_infinite(op, sign):
    g = load(f"(float[n] x, bool[n] keep) => (y) {{ z = Compress(x, keep) y = {op}(z) }}")
    assert run(g, x=[1, 2], keep=[False, False]) == sign * np.inf
    assert run(g, x=[1, 2], keep=[False, True]) == 2


def test_a_scatter_multiplies_at_repeated_indices(backend):
    g = load(
        """(float[3] x, int64[n, k] at, float[n] by) => (y) {
            y = ScatterND<reduction = "mul">(x, at, by)
        }"""
    )
    y, by = g.outputs["y"], g.inputs["by"]
    found, slope = g.compile([y, gx.grad(y.sum(), by)[by]], backend=backend)(
        x=[1, 2, 3], at=[[2], [0], [-1]], by=[5, 7, 0]
    )
    assert (found.tolist(), slope.tolist()) == ([7, 2, 0], [0, 1, 15])


def test_recurrent_activations_take_their_numbers_in_order():
    text = """(float[1, 1, 1] x) => (y) {
        y = RNN<direction = "bidirectional", activations = ["LeakyRelu", "HardSigmoid"],
            activation_alpha = [0.5, 0.1], hidden_size = 1>(x, w, w)
    }"""
    assert_allclose(run(load(text, w=np.ones((2, 1, 1))), x=[[[-2]]]).ravel(), [-1, 0.3], 1e-6)


def test_a_sequence_of_no_steps_ends_in_zeros():
    text = """(float[1, 2, 1] x, int32[2] n) => (y) {
        all, y = RNN<activations = ["Relu"], hidden_size = 1>(x, w, w, "", n, x)
    }"""
    assert run(load(text, w=[[[1.0]]]), x=[[[3], [4]]], n=[0, 1]).ravel().tolist() == [0, 8]


@pytest.mark.parametrize(("side", "expected"), [("UPPER", [1, 4]), ("LOWER", [0, 3])])
def test_a_pool_whose_padding_is_negative_crops(side, expected):
    text = f"""(float[1, 1, n] x) => (y) {{
        y = MaxPool<auto_pad = "SAME_{side}", kernel_shape = [1], strides = [3]>(x)
    }}"""
    assert run(load(text), x=[[range(6)]]).ravel().tolist() == expected
    assert run(load(text), x=[[range(5)]]).ravel().tolist() == [0, 3]


def test_a_clip_has_finite_bounds_by_default():
    g = load("(float[2] x) => (y) { y = Clip(x, low) }", low=0.0)
    assert run(g, x=[-np.inf, np.inf]).tolist() == [0, np.finfo("float32").max]


def test_batch_norm_may_have_statistics_for_each_element():
    text = "(float[1, 1, 2] x) => (y) { y = BatchNormalization<spatial = 0>(x, v, m, m, v) }"
    assert_allclose(run(load(text, 7, m=[[1.0, 2]], v=[[4.0, 9]]), x=[[[2, 4]]]), [[[3, 8]]], 1e-5)


def test_the_axis_of_a_numbers_parts_may_be_named():
    g = load("(float[1, 2, parts] x) => (y) { y = DFT(x) }")
    assert_array_equal(run(g, x=[[[1], [2]]]), [[[3, 0], [-1, 0]]])
    assert_array_equal(run(g, x=[[[1, 1], [2, 3]]]), [[[3, 4], [-1, -2]]])
    with pytest.raises(gx.ShapeError, match="2 for complex numbers"):
        run(g, x=np.ones((1, 2, 3)))


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect"])
def test_fed_pads_have_to_keep_an_element_to_repeat(mode, backend):
    text = f'(float[3] x, int64[2] pads) => (y) {{ y = Pad<mode = "{mode}">(x, pads) }}'
    program = load(text).compile(backend=backend)
    assert program(x=[1, 2, 3], pads=[-2, 2])["y"].tolist() == [3, 3, 3]
    assert program(x=[1, 2, 3], pads=[-1, -2])["y"].shape == (0,)
    for pads in [2, -3], [-3, 2], [4, -5], [-2, -2]:
        with pytest.raises(ValueError, match="have to keep an element of axis 0"):
            program(x=[1, 2, 3], pads=pads)


@pytest.mark.parametrize("half", [0.5, [0.5], [[0.5] * 4], np.float16(0.5)])
def test_a_power_of_a_half_is_no_square_root(half, backend):
    g = load_onnx(model("(float[4] x) => (y) { y = Pow(x, h) }", h=half), {"h": half})
    y = run(g, backend, x=[-np.inf, -0.0, 4, -1])
    assert y.ndim == max(np.ndim(half), 1)
    assert_array_equal(y.ravel(), np.float32([np.inf, 0, 2, np.nan]), strict=True)
    assert not np.signbit(y.flat[1])


def test_a_layer_norm_whose_root_is_a_power_is_recovered():
    text = """(float[n, 4] x) => (y) {
        m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last)
        e = Add(v, eps) r = Pow(e, half) y = Div(d, r)
    }"""
    g = load(text, last=[-1], two=2.0, eps=1e-5, half=0.5)
    *_, step = run_passes(Module.of([g.outputs["y"].node]), [recover])
    assert step.after.outputs[0].op is ops.standardize


@pytest.mark.parametrize(
    ("node", "dtype", "expected"),
    [('BitShift<direction = "LEFT">', "uint8", [2, 8]), ("PRelu", "float", [1, 4])],
)
def test_every_op_broadcasts_a_size_from_data(node, dtype, expected):
    text = f"""({dtype}[n] x, bool[n] p, bool[n] q) => (y) {{
        a = Compress(x, p) b = Compress(x, q) y = {node}(a, b)
    }}"""
    x = np.arange(20, dtype="uint8")
    found = run(load(text), x=x, p=np.isin(x, [1, 4]), q=x == 1)
    assert found.tolist() == expected


@pytest.mark.parametrize("batch", [1, "n"])
def test_an_affine_grid_takes_a_batch_of_one(batch):
    g = load(f"(float[{batch}, 2, 3] t, int64[4] s) => (y) {{ y = AffineGrid(t, s) }}", 20)
    grid = run(g, t=[[[2, 0, 1], [0, 4, 0]]], s=[1, 1, 2, 2])
    assert grid.tolist() == [[[[0, -2], [2, -2]], [[0, 2], [2, 2]]]]


def test_scales_that_do_not_fit_their_axis_are_named():
    with pytest.raises(gx.GraphError, match=r"3 scales or zero points, but axis 1 .* 1 or 4"):
        load("(int8[2, 4] x) => (y) { y = DequantizeLinear(x, s) }", s=np.ones(3))


def test_autocast_leaves_a_spectrum_alone():
    with gx.autocast("bfloat16"):
        g = load("(float[1, 1, 1] x) => (y) { y = DFT(x) }")
    assert_allclose(run(g, x=[[[1.001]]]), [[[1.001, 0]]])
