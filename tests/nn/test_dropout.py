import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import compute, refused


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_drops_a_share_and_scales_the_rest(backend, dtype):
    found = compute(backend, lambda x: nn.dropout(x, 0.75, training=True), np.ones(40_000, dtype))
    assert found.dtype == dtype
    assert set(found.tolist()) == {0, 4}
    assert np.count_nonzero(found) == pytest.approx(10_000, abs=400)


def test_the_ends_of_the_range(backend):
    x = gx.Graph().ones(3)
    for unchanged in nn.dropout(x, 0.5, training=False), nn.dropout(x, 0, training=True):
        assert (unchanged.node.op.name, unchanged.node.operands) == ("copy", (x.node,))
    assert compute(backend, lambda x: nn.dropout(x, 1, training=True), [2, np.inf]).tolist() == [
        0,
        0,
    ]


def test_a_program_of_the_gradient_alone_draws_anew(backend):
    g = gx.Graph(seed=0)
    x = g.input("x", "n")
    program = g.compile(gx.grad(nn.dropout(x, training=True).sum(), x)[x], backend=backend)
    assert (program(n=64) != program(n=64)).any()


def test_bad_arguments():
    g = gx.Graph()
    with refused(TypeError, "dropout: training must be True or False, not None"):
        nn.dropout(g.ones(3), 0.1)
    with refused(ValueError, "dropout: p must be finite and at least 0 and at most 1, not 1.5"):
        nn.dropout(g.ones(3), 1.5, training=True)
    with refused(TypeError, "dropout: needs floats"):
        nn.dropout(g.arange(3), training=True)


def test_the_layer_and_the_function_follow_the_mode_around_them():
    x = gx.Graph().ones(3)
    for model in nn.Sequential(nn.Dropout(1)), nn.Sequential(lambda x: nn.dropout(x, 1)):
        assert model(x, training=False).eval().tolist() == [1, 1, 1]
        assert not model(x, training=True).eval().any()
    with refused(TypeError, "Dropout: training must be True or False"):
        nn.Dropout()(x)
