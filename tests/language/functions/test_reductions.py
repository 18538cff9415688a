import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import (
    FLOATS,
    NONEMPTY,
    agree,
    compute,
    differentiates,
    refused,
)


def over_axes(names, axes):
    return [
        lambda xp, x, name=name, axis=axis: getattr(xp, name)(x, axis, keepdims=axis == 0)
        for name in names.split()
        for axis in axes
    ]


def norms(*orders):
    return [
        (lambda x, p=p: gx.norm(x, p, -1), lambda x, p=p: np.linalg.vector_norm(x, ord=p, axis=-1))
        for p in orders
    ]


LOGSUMEXP = lambda x: gx.logsumexp(x, 0), lambda x: np.log(np.exp(x).sum(0))


def test_reductions_that_allow_nothing(backend):
    cases = [*over_axes("sum mean prod var std", [None, 0, (0, -1)]), *over_axes("sum", [(), 1])]
    cases += [LOGSUMEXP, *norms(0, 0.5, 1, 2, 3), lambda xp, x: x.var(-1, ddof=1)]
    agree(backend, cases, ("n", 3, "m"))


def test_extremes(backend):
    cases = [*over_axes("max min argmax argmin", [None, 0, -1]), *norms(np.inf, -np.inf, -1)]
    agree(backend, cases, ("n", 3, "m"), sizes=NONEMPTY)


@pytest.mark.parametrize("dtype", [*FLOATS, "bool", "int8", "uint16", "int64"])
def test_each_dtype(backend, dtype):
    cases = over_axes("sum mean max min argmax any all std", [-1])
    agree(backend, cases, ("n", "m"), dtype=dtype, sizes=NONEMPTY)


def test_any_and_all_of_nothing(backend):
    agree(backend, over_axes("any all", [None, 0]), ("n", "m"), dtype="bool")


def test_gradients(backend):
    cases = [*over_axes("sum mean prod var std max min", [None, 0]), LOGSUMEXP]
    differentiates(backend, [*cases, *norms(0.5, 1, 2, 3, np.inf)], ("n", "m"))


def test_logsumexp_does_not_overflow(backend):
    rows = [[1000, 1000], [-np.inf, -np.inf], [np.inf, 0.0]]
    found = compute(backend, lambda x: gx.logsumexp(x, 1), rows)
    np.testing.assert_allclose(found, [1000 + np.log(2), -np.inf, np.inf])


def test_norms_have_a_gradient_of_zero_at_zero(backend):
    def gradients(x):
        return [gx.grad(y, x)[x] for y in (gx.norm(x), gx.norm(x, 0.5), gx.norm(x, 3), x.std())]

    assert not np.any(compute(backend, gradients, [0.0, 0.0]))


def test_bad_arguments():
    x = gx.Graph().input("x", ("n", 0))
    with refused(IndexError, r"sum: axis 2 is out of range for f32\[n, 0\]"):
        x.sum(2)
    with refused(ValueError, r"mean: an axis is repeated in \(0, -2\)"):
        x.mean((0, -2))
    with refused(TypeError, "argmax: an axis must be an integer"):
        x.argmax((0, 1))
    with refused(TypeError, "sum: unsupported dtype True"):
        x.sum(0, True)
    with refused(TypeError, "std: ddof must be an integer"):
        x.std(ddof="1")
    with refused(ValueError, "min: axis 1 of .* is empty"):
        x.min()
    with refused(ValueError, "norm: the order must be a number, not 'fro'"):
        gx.norm(x, "fro")
    with refused(TypeError, "mean: needs a tensor"):
        gx.mean([1, 2], dtype="float32")
