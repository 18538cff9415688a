"""The habits of PyTorch and of JAX get errors that say what to write."""

import pytest

import graphcore as gx
from graphcore import nn
from graphcore.language.functions import spellings


@pytest.mark.parametrize("shape", [(2, 3), ("n", 3)])
def test_size_is_no_method(shape):
    x = gx.Graph().input("x", shape)
    with pytest.raises(gx.DTypeError, match=r"write x.shape or x.shape\[axis\]"):
        x.size(0)
    assert x.size == 3 * x.shape[0]
    assert type(x.size) in (int, gx.Dim)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: gx.value_and_grad, "gx.grad"),
        (lambda: gx.lax, "gx.scan"),
        (lambda: gx.numpy, "gx itself"),
        (lambda: gx.PRNGKey, "seed="),
        (lambda: gx.tree_map, "comprehension"),
        (lambda: nn.Dense, "nn.Linear"),
        (lambda: gx.grad(gx.tanh), "apply the function first"),
        (lambda: gx.grad(gx.tanh, argnums=0), "apply the function first"),
        (lambda: gx.vjp(gx.tanh, 1.0), "apply the function first"),
    ],
)
def test_names_of_jax(use, advice):
    with pytest.raises(gx.GraphError, match=advice):
        use()


def test_the_advice_for_a_dynamic_slice_holds():
    g = gx.Graph()
    names = {"g": g, "x": g.arange(5), "start": g.constant(2), "size": 2, "values": 9}
    assert eval(spellings.NAMES["dynamic_slice"], names).eval().tolist() == [2, 3]
    assert eval(spellings.NAMES["dynamic_update_slice"], names).eval().tolist() == [0, 1, 9, 9, 4]
