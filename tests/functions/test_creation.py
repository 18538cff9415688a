import numpy as np

import graphcore as gx
from tests.functions.oracle import agree, refused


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
