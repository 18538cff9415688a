"""The special functions against mpmath and PyTorch, and the discrete draws against SciPy."""

import mpmath
import numpy as np
import pytest
import torch
from scipy import special, stats

import graphcore as gx
from benchmarks.special_functions import FUNCTIONS, worst_error


@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors(backend, name):
    assert worst_error(name, "float32", 40, backend) <= (4 if name == "`erfc`" else 0.51)
    assert worst_error(name, "float64", 40, backend) <= (32 if "second" in name else 10)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfc", "erfinv"])
def test_second_derivatives(name):
    points = np.linspace(-0.99, 0.99, 40) * (1 if name == "erfinv" else 7)
    g = gx.Graph(dtype="float64")
    x = g.input("x", "n")
    slope = gx.grad(getattr(gx, name)(x).sum(), x)[x]
    found = g.compile(gx.grad(slope.sum(), x)[x])(points)
    theirs = torch.func.grad(torch.func.grad(getattr(torch, name)))
    # PyTorch's trigamma has only nine digits.
    np.testing.assert_allclose(found, torch.vmap(theirs)(torch.tensor(points)), rtol=1e-8)


@pytest.mark.parametrize("order", [1, 2, 5, 16])
def test_polygamma_from_pytorch(order):
    points = torch.linspace(-4.3, 30, 50, dtype=torch.float64)
    options = {"strict": True}
    compiled = torch.compile(lambda x: x.polygamma(order), backend="graphcore", options=options)
    with mpmath.workdps(40):
        expected = [float(mpmath.psi(order, x)) for x in points.tolist()]
    np.testing.assert_allclose(compiled(points), expected, 1e-10)


def test_draws_fit_their_distributions():
    g, count, logits = gx.Graph(seed=0), 120_000, np.linspace(-3, 2, 9)
    orders = gx.vmap(lambda _: g.permutation(4))(g.zeros(count))
    cases = [
        (g.randint(-7, 30, count), np.full(37, 1 / 37)),
        (g.bernoulli(0.03, count), np.array([0.97, 0.03])),
        (g.categorical(logits, count), special.softmax(logits)),
        ((orders * [1, 4, 16, 64]).sum(1), np.full(24, 1 / 24)),
    ]
    for tensor, chances in cases:
        _, counts = np.unique(g.compile(tensor)(), return_counts=True)
        assert stats.chisquare(counts, chances * count).pvalue > 1e-4
