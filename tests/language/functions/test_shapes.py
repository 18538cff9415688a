import numpy as np

import graphcore as gx
from tests.language.functions.oracle import agree, differentiates, refused

CASES = [
    lambda xp, x: x.reshape(-1),
    lambda xp, x: x.reshape(2, x.shape[0], 3, x.shape[2]),
    lambda xp, x: x.T.reshape(-1, 3).T,
    lambda xp, x: x.transpose(1, 2, 0).flatten(),
    lambda xp, x: x.mT,
    lambda xp, x: x.swapaxes(0, -1),
    lambda xp, x: xp.moveaxis(x, [0, 1], [-1, 0]),
    lambda xp, x: xp.broadcast_to(x[:, :1], (2, *x.shape)),
    lambda xp, x: xp.expand_dims(x, (0, -1)).squeeze(0),
]


def test_values(backend):
    agree(backend, CASES, ("n", 6, "m"))


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 6, "m"), size={"n": 2, "m": 1})


def test_shapes_stay_simple():
    x = gx.Graph().input("x", ("n", 1, "m", 6))
    n, _, m, _ = x.shape
    assert x.reshape(n, -1).shape == (n, 6 * m)
    assert x.reshape(-1, 2 * m).shape == (3 * n, 2 * m)
    assert x.squeeze().shape == (n, m, 6)


def test_bad_arguments():
    x = gx.Graph().ones((2, 3))
    for shape in [(4, -1), (-1, -1), (5,), (-2, -3), (0, -1)]:
        with refused(ValueError, r"reshape: cannot make \[.*\] of f32\[2, 3\]"):
            x.reshape(shape)
    with refused(TypeError, "reshape: a size is .* not 1.5"):
        x.reshape(1.5, 4)
    with refused(ValueError, r"transpose: \[0\] is not an order"):
        x.transpose([0])
    with refused(ValueError, r"broadcast_to: cannot broadcast f32\[2, 3\] to \[n, 4\]"):
        gx.broadcast_to(x, ("n", 4))
    with refused(ValueError, "squeeze: "):
        x.squeeze(0)
    with refused(TypeError, "expand_dims: an axis must be an integer, not None"):
        gx.expand_dims(x, None)


def test_a_call_that_breaks_a_reshape(backend):
    g = gx.Graph()
    program = g.compile(g.input("x", "n").reshape(-1, 2), backend=backend)
    assert program([1, 2, 3, 4]).shape == (2, 2)
    with refused(ValueError, "reshape: .* n = 3"):
        program([1, 2, 3])


def test_flatten_takes_pytorchs_arguments():
    g = gx.Graph()
    x, n = g.input("x", ("n", 2, 3)), g.dim("n")
    assert [x.flatten(*axes).shape for axes in [(), (1,), (0, 1)]] == [(6 * n,), (n, 6), (2 * n, 3)]
    assert x.flatten(1).eval(np.arange(6).reshape(1, 2, 3)).tolist() == [[0, 1, 2, 3, 4, 5]]
    assert x.sum().flatten().shape == (1,)
    with refused(ValueError, r"flatten: axis 2 of f32\[n, 2, 3\] comes after axis 1"):
        x.flatten(2, 1)
