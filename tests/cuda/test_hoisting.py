"""Work on frozen weights is done once, and again when they change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphcore as gx
from graphcore import nn
from graphcore.compilers.quantize import quantizer

pytestmark = pytest.mark.one_order


def quantized(g):
    layer = nn.Linear(g, 96, 80)
    return "quantize", layer.weight, layer(g.input("x", (2, 96)))


def in_four_bits(g):
    return quantizer(4), *quantized(g)[1:]


def folded(g):
    layer, norm = nn.Conv2d(g, 24, 24, 3), nn.BatchNorm2d(g, 24)
    return "fold_batch_norm", layer.weight, norm(layer(g.input("x", (1, 24, 4, 4))), training=False)


@pytest.mark.parametrize("model", [quantized, in_four_bits, folded])
def test_a_call_launches_only_the_product_until_the_weights_change(model, stand_in):
    g = gx.Graph(seed=0)
    name, weight, y = model(g)
    program, reference = (
        g.compile(y, passes=[name, "default"], backend=b) for b in ("cuda", "numpy")
    )
    x = np.ones(program.inputs["x"].shape, "float32")

    def launches():
        before = stand_in.launches
        assert_allclose(program(x), reference(x), atol=1e-5)
        return stand_in.launches - before

    first, later = launches(), launches()
    assert later < first
    assert len(program.kernels) == 1
    weight.set(weight.get() * 3)
    assert (launches(), launches()) == (first, later)
    g.compile([], updates={weight: -weight}, backend="cuda")()
    assert (launches(), launches()) == (first, later)
