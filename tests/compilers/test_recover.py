import math

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers.recover import recover
from graphcore.ir import Composite, Module


def softmax(x, axis=-1, peak_axis=None):
    weights = gx.exp(x - x.max(axis if peak_axis is None else peak_axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norm(x, power=2, keepdims=True):
    centred = x - x.mean(-1, keepdims=keepdims)
    return centred / gx.sqrt((centred**power).mean(-1, keepdims=True) + 1e-5)


def gelu(x, root=math.sqrt(2)):  # noqa: B008
    return x * (gx.erf(x / root) + 1) * 0.5


def tanh_gelu(x):
    return 0.5 * x * (1 + gx.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def hidden(x):
    """Every key of the first query."""
    return x.graph.arange(5)[:, None] > x.graph.arange(5)


FOUND = [
    (softmax, "softmax"),
    (lambda x: softmax(x, 1), "softmax"),
    (layer_norm, "standardize"),
    (gelu, "gelu"),
    (tanh_gelu, "gelu"),
    (lambda x: softmax(x @ x.mT / 3 + x[:, :1]) @ x, "attention"),
    (lambda x: nn.softmax(gx.where(hidden(x), x @ x.mT * 0.5, -math.inf)) @ x, "attention"),
]
LEFT = [
    lambda x: softmax(x, 2, peak_axis=1),
    lambda x: softmax(x.astype("float16")),
    lambda x: layer_norm(x, power=3),
    lambda x: layer_norm(x[0], keepdims=False),
    lambda x: gelu(x, root=1.414),
]


def composites(*outputs):
    live = recover(Module.of(output.node for output in outputs)).live_nodes()
    return [n.op.name for n in live if isinstance(n.op, Composite) and n.op.name != "require"]


@pytest.mark.parametrize(("function", "name"), FOUND)
def test_pieces_become_one_node_that_gives_the_same_values(function, name):
    g = gx.Graph()
    y = function(g.input("x", ("n", 5, 5)))
    assert composites(y) == [name]
    data = np.random.default_rng(0).normal(size=(3, 5, 5))
    np.testing.assert_allclose(g.compile(y)(data), y.eval(x=data), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", LEFT)
def test_near_misses_are_left(function):
    assert not composites(function(gx.Graph().input("x", (5, 5, 5))))


def test_pieces_that_others_read_are_left():
    x = gx.Graph().input("x", (5, 5))
    weights, y = nn.softmax(x @ x.T), gelu(x)
    assert composites(weights @ x, weights) == ["softmax"]
    assert not composites(y, gx.grad((y * y).sum(), x)[x])
