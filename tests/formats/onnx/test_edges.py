"""Rounded scales, ranks that depend on a call, and small models that ask for unbounded work."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphcore as gx
from tests.formats.onnx.models import load, run


@pytest.mark.parametrize("size", [20, "n"])
@pytest.mark.parametrize("tenths", [3, 7, 9, 13])
def test_a_scale_is_the_ratio_that_was_rounded_to_it(size, tenths):
    g = load(
        f"""(float[{size}] x) => (y) {{
            y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
                (x, "", scales)
        }}""",
        scales=[tenths / 10],
    )
    assert_array_equal(run(g, x=np.arange(20)), np.arange(2 * tenths) * 10 // tenths)


def test_a_squeeze_with_no_axes_drops_a_named_dim_that_is_1(backend):
    g = load("(float[n, 1, 3] x) => (y) { y = Squeeze(x) }")
    for n in 0, 2:
        assert run(g, backend, x=np.ones((n, 1, 3))).shape == (n, 3)
    assert run(g, backend, x=np.ones((1, 1, 3))).shape == (3,)


def test_an_index_cannot_have_more_axes_than_any_tensor():
    with pytest.raises(gx.GraphError, match="the number of indexed axes is 1,000, and the limit"):
        load("(float[4] x, int64[1, 1000] at) => (y) { y = GatherND(x, at) }")


def test_a_count_of_elements_cannot_have_terms_without_end():
    shape = ", ".join(f"n{axis}" for axis in range(9))
    with pytest.raises(gx.GraphError, match="terms in a product of sizes is 512, and the limit"):
        load(f"(float[{shape}] x) => (y) {{ z = Pad(x, pads) y = Size(z) }}", pads=[1] * 18)


def test_a_recurrent_layer_takes_any_length(backend):
    text = "(float[n, 1, 1] x) => (y) { y = RNN<hidden_size = 1>(x, w, w) }"
    program = load(text, w=np.ones((1, 1, 1))).compile(backend=backend)
    found = program(x=np.ones((2, 1, 1)))["y"]
    np.testing.assert_allclose(found.ravel(), np.tanh([1, 1 + np.tanh(1)]), 1e-6)


def test_a_vast_trip_count_costs_nothing_if_the_condition_ends_it():
    body = "b (trip, c, v) => (d, w) { d = Less(trip, two) w = Add(v, v) }"
    text = f"(float x) => (y) {{ y = Loop(n, yes, x) <body = {body}> }}"
    assert run(load(text, n=2**40, yes=True, two=2), x=1.0) == 8


def test_a_dim_that_is_cast_to_int32_wraps_around():
    g = load("(float[n, 0] x) => (y) { s = Shape(x) t = Cast<to = 6>(s) y = Cast<to = 7>(t) }")
    assert_array_equal(run(g, x=np.empty((2**31 - 1, 0), "f4")), [2**31 - 1, 0])
    assert_array_equal(run(g, x=np.empty((2**31, 0), "f4")), [-(2**31), 0])


def test_prelu_leaves_zero_alone_whatever_the_slope():
    g = load("(float[3] x) => (y) { y = PRelu(x, slope) }", slope=[np.inf])
    assert_array_equal(run(g, x=[-1, 0, 1]), [-np.inf, 0, 1])
