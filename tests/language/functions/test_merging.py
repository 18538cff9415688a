"""`x.at[index].max`, `.min` and `.mul`."""

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import assert_close, compute, refused, sample, widened

UFUNCS = {"max": np.maximum, "min": np.minimum, "mul": np.multiply}
ROWS = np.array([2, 0, 2, -1, 2, 0])


def merged(x, index, values, how):
    result = widened(x).copy()
    with np.errstate(invalid="ignore"):
        UFUNCS[how].at(result, index, widened(values))
    return result


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "int64", "bool"])
def test_repeated_indices(backend, dtype):
    x, values = sample((5, 19), dtype), sample((6, 19), dtype)
    if "float" in dtype:
        x[2, 0] = values[0, 1] = values[4, 2] = np.nan
    ways = ["max", "min"] if dtype == "bool" else list(UFUNCS)
    found = compute(
        backend, lambda x, i, v: [getattr(x.at[i], how)(v) for how in ways], x, ROWS, values
    )
    for y, how in zip(found, ways, strict=True):
        assert_close(y, merged(x, ROWS, values, how), how)


@pytest.mark.parametrize("how", UFUNCS)
def test_slices_masks_and_vmap(how):
    x, values = sample((4, 5)), sample((4, 6))
    for index in np.s_[1:, ::2], x > 0, np.s_[1:3, ROWS]:
        found = compute("numpy", lambda x, index=index: getattr(x.at[index], how)(0.5), x)
        assert_close(found, merged(x, index, np.array(0.5), how))
    found = compute("numpy", gx.vmap(lambda x, v: getattr(x.at[ROWS], how)(v)), x, values)
    assert_close(found, merged(x, np.s_[:, ROWS], values, how))


def test_a_product_is_rounded_once(backend):
    factors = np.array([1e30, 1e30, 1e-30, 1e-30], "float32")
    assert_close(compute(backend, lambda x, v: x.at[[0] * 4].mul(v), [2.0], factors), [2])


def test_ties_share_the_gradient():
    g = gx.Graph()
    x, v = g.constant([1.0, 5, 0]), g.constant([1.0, 1, 0, 2])
    grads = gx.vjp(x.at[[0, 0, 0, 1]].max(v), [x, v], [3, 1, 1])
    assert (grads[x].eval().tolist(), grads[v].eval().tolist()) == ([1, 1, 1], [1, 1, 0, 0])


def test_a_product_with_zeros_has_two_derivatives():
    places, factors = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3], np.array([2.0, 0, 3, 0, 0, 4, 0, 0, 0, 5])
    x = np.array([2.0, 3, 4, 0])
    gx.check_gradients(lambda x, v: x.at[places].mul(v), x, factors, order=2, backend="numpy")


def test_bools_have_no_product():
    with refused(TypeError, r"at\[\].mul: needs numbers"):
        gx.Graph().input("x", 3, "bool").at[0].mul(True)
