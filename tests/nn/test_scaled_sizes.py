"""A size from a scale is that of the rounded product, whether the old one is fixed or named."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.ir import dims
from graphcore.nn.scaled_sizes import scaled_size
from tests.formats.onnx.models import load, run


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")])
@pytest.mark.parametrize("scale", [0.29, 0.53, 0.7, 1.15, 1.5, 2.01, 1 / 3, 1 / 300, 2**0.5])
def test_a_named_dim_follows_the_product(scale, dtype):
    scale, x = dtype.type(scale), gx.Graph().input("x", ("n",))
    _, size = scaled_size("op", x.node, 0, float(scale), dtype)
    for n in *range(120), *range(100, 30_000, 100), *range(30_001, 400_000, 4_999):
        assert dims.evaluate(size, {"n": n}) == int(dtype.type(n) * scale), n


@pytest.mark.parametrize("size", [100, "n"])
def test_resize_multiplies_in_float32(size, backend):
    g = load(f'(float[{size}] x) => (y) {{ y = Resize(x, "", scales) }}', scales=[0.53])
    assert run(g, backend, x=np.arange(100))[[0, -1]].tolist() == [0, 97]


@pytest.mark.parametrize("size", [100, "n"])
def test_interpolate_multiplies_in_float64(size, tmp_path):
    g = gx.Graph()
    y = nn.interpolate(g.input("x", (1, 1, size)), scale_factor=0.29)
    g.save(tmp_path / "scaled.gx", {"y": y})
    assert run(gx.load(tmp_path / "scaled.gx"), x=np.ones((1, 1, 100))).shape == (1, 1, 28)


def test_a_size_that_cannot_be_followed_is_refused():
    y = gx.Graph().input("x", (1, 1, "n"))
    for _ in range(2):
        y = nn.interpolate(y, scale_factor=0.7)
    assert y.eval(x=np.ones((1, 1, 90))).shape == (1, 1, 43)
    for n in 129, 2**21:
        with pytest.raises(gx.ShapeError, match="give the new size in place of the scale"):
            y.eval(x=np.ones((1, 1, n), "float32"))
