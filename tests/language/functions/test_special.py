"""The special functions at their edges. Their errors are measured in tests/full."""

import math

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import compute

INF, NAN, EULER = math.inf, math.nan, 0.5772156649015329
KNOWN = {
    gx.lgamma: {0: INF, -3: INF, -INF: INF, INF: INF, 1: 0, 2: 0, 0.5: math.log(math.pi) / 2}
    | {x: math.lgamma(x) for x in (2**-90, -0.25, -7.5, 6.25, 10, 2**40)},
    gx.digamma: {0: -INF, -3: NAN, -INF: NAN, INF: INF, 1: -EULER, 2**-90: -(2.0**90)}
    | {-1.5: 8 / 3 - EULER - math.log(4), 2**70: 70 * math.log(2)},
    gx.erfc: {INF: 0, -INF: 2, 0: 1, 9: math.erfc(9)},
    gx.erfinv: {1: INF, -1: -INF, 1.5: NAN, 0: 0, 2**-90: 2**-91 * math.sqrt(math.pi)}
    | {-0.5: -0.4769362762044699},
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_poles_and_tails(backend, dtype):
    points = [np.array([*known, NAN], dtype) for known in KNOWN.values()]
    found = compute(backend, lambda *xs: [f(x) for f, x in zip(KNOWN, xs, strict=True)], *points)
    for y, known in zip(found, KNOWN.values(), strict=True):
        expected = np.array([*known.values(), NAN], dtype)
        np.testing.assert_allclose(y, expected, 6 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(("given", "result"), [("int32", "float32"), ("bfloat16", "bfloat16")])
def test_dtypes(given, result):
    x = gx.Graph().input("x", 3, given)
    assert {f(x).dtype.name for f in KNOWN} == {result}


def test_derivatives_between_the_poles():
    gx.check_gradients(gx.lgamma, np.array([-2.3, -0.7, -0.4, 12]), order=3, backend="numpy")


def test_saves_and_maps(tmp_path):
    g, rows = gx.Graph(), np.array([[0.25, 0.5], [0.75, 0.125]], "float32")
    x = g.input("x", ("n", 2))

    def slopes(row):
        return gx.grad(sum(f(row) for f in KNOWN).sum(), row)[row]

    g.save(tmp_path / "g.gx", {"y": gx.vmap(slopes)(x)})
    found = gx.load(tmp_path / "g.gx").outputs["y"].eval(x=rows)
    np.testing.assert_array_equal(found, slopes(x).eval(x=rows))
