import pytest

from graphcore.errors import ShapeError
from graphcore.ir import TensorSpec
from graphcore.ir.dims import Symbol
from graphcore.ir.signature import Extent, solve_dims

n, m = Symbol("n").dim, Symbol("m").dim


def solve(declared, actual, **given):
    return solve_dims([Extent("x", TensorSpec(declared), actual)], given)


@pytest.mark.parametrize(
    ("declared", "actual", "sizes"),
    [
        ((n * m, n + m, n), (6, 5, 2), {"n": 2, "m": 3}),
        ((10 - n,), (4,), {"n": 6}),
        ((n // 2, n), (3, 7), {"n": 7}),
        ((n * m, n), (0, 0), {"n": 0}),
        ((n // 2, n * n), (3, 49), {}),
    ],
)
def test_finds_the_dims_that_the_shapes_fix_and_no_others(declared, actual, sizes):
    assert solve(declared, actual) == sizes


@pytest.mark.parametrize(
    ("declared", "actual"),
    [((n, n), (2, 3)), ((n + 3,), (2,)), ((2 * n,), (5,)), ((n // 2, n), (4, 7)), ((n,), ())],
)
def test_refuses_shapes_that_no_dims_give(declared, actual):
    with pytest.raises(ShapeError, match="x must be f32"):
        solve(declared, actual)
