import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, refused


def test_like(backend):
    cases = [
        lambda xp, x: xp.zeros_like(x),
        lambda xp, x: xp.ones_like(x, "bool"),
        lambda xp, x: xp.full_like(x, x.shape[0]),
        lambda xp, x: xp.full_like(x, 2.5, "int8"),
    ]
    agree(backend, cases, ("n", "m"))


def test_arange(backend):
    bounds = [
        lambda n: [n],
        lambda n: [2, n, 3],
        lambda n: [n, 1, -2],
        lambda n: [n, 2 * n],
        lambda n: [0.5, 2, 0.25],
    ]
    cases = [
        (lambda x, of=of: x.graph.arange(*of(x.shape[0])), lambda x, of=of: np.arange(*of(len(x))))
        for of in bounds
    ]
    agree(backend, cases, ("n",))


def test_bad_arguments():
    g = gx.Graph()
    with refused(ValueError, "arange: the step cannot be 0"):
        g.arange(0, 3, 0)
    with refused(ValueError, "arange: a bound must be finite, not inf"):
        g.arange(np.inf)
    with refused(TypeError, "arange: with a dim as a bound, the others must be integers"):
        g.arange(0.5, g.dim("n"))
    with refused(ValueError, r"zeros: the .*-1.* negative"):
        g.zeros((-1, 2))
    with refused(TypeError, "ones: unsupported dtype 'text'"):
        g.ones(2, "text")
    with refused(ValueError, "full: the value must be a scalar"):
        g.full(2, [1, 2])
    with refused(TypeError, "zeros_like: needs a tensor"):
        gx.zeros_like(np.ones(2))


@pytest.mark.parametrize("endpoint", [True, False])
def test_linspace(backend, endpoint):
    g = gx.Graph()
    program = g.compile(g.linspace(-0.3, 0.7, g.dim("n"), endpoint, "float64"), backend=backend)
    for n in (0, 1, 2, 50):
        assert program(n=n) == pytest.approx(np.linspace(-0.3, 0.7, n, endpoint), abs=1e-15)
    assert program(n=50)[0] == -0.3
    assert (program(n=50)[-1] == 0.7) == endpoint


def test_linspace_gives_floats():
    g = gx.Graph()
    assert g.linspace(1, 0, 3).eval().tobytes() == np.float32([1, 0.5, 0]).tobytes()
    with refused(TypeError, "linspace: gives floats, not int64"):
        g.linspace(0, 1, dtype="int64")


def test_eye(backend):
    g = gx.Graph()
    program = g.compile([g.eye("n"), g.eye(2, "n", dtype="bool")], backend=backend)
    for n in (0, 1, 3):
        square, wide = program(n=n)
        np.testing.assert_array_equal(square, np.eye(n, dtype="float32"), strict=True)
        np.testing.assert_array_equal(wide, np.eye(2, n, dtype=bool), strict=True)
