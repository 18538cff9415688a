import itertools

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, compute, refused

BOUNDS = [None, 0, 1, 3, -1, -2, -4, 10**30, -(10**30)]


@pytest.mark.parametrize("step", [None, 2, -1, -3, 10**30])
def test_integer_bounds_clamp_as_in_numpy(step):
    parts = [slice(*bounds, step) for bounds in itertools.product(BOUNDS, BOUNDS)]
    cases = [lambda xp, x, part=part: x[part] for part in parts]
    agree("numpy", cases, ("n",), sizes=[{"n": n} for n in range(7)])


def test_slices_in_kernels(backend):
    cases = [
        lambda xp, x: x[1:] - x[:-1],
        lambda xp, x: x[::-1, -3:],
        lambda xp, x: x[2:9:3, 5:0:-2],
        lambda xp, x: x[::2][1:, ::-1][:, 1::3],
        lambda xp, x: x[x.shape[0] // 2 :, : x.shape[1] // 3],
        lambda xp, x: x[x.shape[0] - 1 :: -1],
    ]
    agree(backend, cases, ("n", "m"))


@pytest.mark.parametrize(
    ("part", "allowed"),
    [
        (lambda k: slice(k, None), range(6)),
        (lambda k: slice(k, k + 2), range(4)),
        (lambda k: slice(2, k, 2), range(2, 6)),
        (lambda k: slice(k, 99), range(6)),
        (lambda k: slice(k - 2, None), range(2, 8)),
        (lambda k: slice(-k, None), range(1, 6)),
        (lambda k: slice(None, -k), range(1, 6)),
        (lambda k: slice(k, None, -2), range(5)),
        (lambda k: slice(k - 1, None, -1), range(1, 6)),
        (lambda k: slice(None, k, -1), range(5)),
        (lambda k: k, range(5)),
        (lambda k: -k - 1, range(5)),
        (lambda k: -k, range(1, 6)),
    ],
)
def test_a_symbolic_bound_gives_what_numpy_does_or_raises(backend, part, allowed):
    g, data = gx.Graph(), np.arange(5, dtype="float32")
    program = g.compile(g.input("x", "n")[part(g.dim("k"))], backend=backend)
    for k in range(9):
        if k in allowed:
            np.testing.assert_array_equal(program(x=data, k=k), data[part(k)], strict=True)
        else:
            with refused(IndexError, f"index: .* out of range for axis 0 .* k = {k}"):
                program(x=data, k=k)


def test_shapes_stay_simple():
    g = gx.Graph()
    x, past, new = g.input("x", "n"), g.dim("past"), g.dim("new")
    assert x[past : past + new].shape == (new,)
    assert x[1:].shape == x[:-1].shape
    assert x[::-1].shape == x.shape
    assert x[:].node.op.name == "copy"


def test_slices_of_slices_do_not_double_the_size_expression():
    x = gx.Graph().input("x", "length")
    for _ in range(6):
        x = x[:50][-40:][1:]
    assert str(x.shape).count("length") == 1
    assert x.eval(x=np.arange(100)).tolist() == list(range(16, 50))


def test_an_integer_index_is_checked_when_the_size_is_known():
    g = gx.Graph()
    with refused(IndexError, r"index: -4 is out of range for axis 0 of f32\[3\]"):
        g.ones(3)[-4]
    last = g.input("x", "n")[-1]
    assert last.eval(x=[4, 5]) == 5
    with refused(IndexError, "index: -1 is out of range .* n = 0"):
        last.eval(x=[])


def test_bad_slices():
    with refused(ValueError, "index: a slice's step cannot be 0"):
        compute("numpy", lambda x: x[::0], [1.0])
    with refused(TypeError, "index: a slice's bound must be an integer or a dim, not 1.0"):
        compute("numpy", lambda x: x[1.0:], [1.0])
    with refused(TypeError, "index: a slice's bound must be an integer or a dim, not <Tensor"):
        compute("numpy", lambda x: x[x.argmax() :], [1.0])
