import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.ir import dtypes


def halved(x, dtype="bfloat16"):
    return x.astype(dtypes.as_dtype(dtype)).astype(float)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_product_and_its_gradients_round_their_operands_and_sum_in_float32(backend, dtype):
    g, (x, w, seed) = gx.Graph(), (normal(33, 40), normal(50, 40), normal(33, 50))
    fed, weight = g.input("x", x.shape), g.parameter("w", w)
    with gx.autocast(dtype):
        y = nn.linear(fed, weight)
    gradients = gx.grad((y * g.constant(seed)).sum(), [fed, weight])
    found = g.compile([y, *gradients.values()], backend=backend)(x)
    x, w, seed = (halved(each, dtype) for each in (x, w, seed))
    for result, expected in zip(found, [x @ w.T, seed @ w, seed.T @ x], strict=True):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        lambda x, w: gx.einsum("abij,abkj->ik", x, w),
        nn.conv2d,
        nn.conv_transpose2d,
    ],
)
def test_every_product_is_rounded(product):
    g, (x, w) = gx.Graph(), (normal(2, 2, 4, 4), normal(2, 2, 4, 4)[::-1])
    with gx.autocast("bfloat16"):
        y = product(g.constant(x), g.constant(w))
    exact = product(g.constant(halved(x)), g.constant(halved(w)))
    np.testing.assert_allclose(y.eval(), exact.eval(), atol=1e-5)


def test_it_ends_with_its_block_nests_and_leaves_other_dtypes_alone():
    g = gx.Graph()
    x, wide = g.constant(np.full((1, 1), 1.001, "float32")), g.constant(np.full((1, 1), 1.001))
    with gx.autocast("bfloat16"):
        with gx.autocast("float32"):
            inner = x @ x
        rounded, double = x @ x, wide.astype("float64") @ wide.astype("float64")
    assert rounded.eval() == 1
    np.testing.assert_allclose([y.eval().item() for y in (inner, double, x @ x)], 1.002001, 1e-6)


def test_it_survives_a_file(tmp_path):
    g = gx.Graph()
    x = g.input("x", (1, 1))
    with gx.autocast("bfloat16"):
        g.save(tmp_path / "model.gx", {"y": x @ x})
    assert gx.load(tmp_path / "model.gx").compile()([[1.001]])["y"] == 1


def test_one_serves_many_blocks_and_decorates():
    x, half = gx.Graph().constant(np.full((1, 1), 1.001, "float32")), gx.autocast("bfloat16")
    square = half(lambda: x @ x)
    for _ in range(2):
        with half:
            assert square().eval() == (x @ x).eval() == 1
        assert square().eval() == 1 < (x @ x).eval()


def test_a_decorator_needs_its_dtype():
    with pytest.raises(gx.DTypeError, match="needs a dtype"):
        gx.autocast(lambda x: x @ x)


def test_other_dtypes_are_refused():
    with (
        pytest.raises(gx.DTypeError, match="must be bfloat16, float16 or float32"),
        gx.autocast("int8"),
    ):
        pass
