import numpy as np
import pytest

import graphcore as gx
from graphcore.ir import dtypes


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float64"])
def test_both_ways_of_sorting_order_every_bit_pattern_as_the_reference_does(dtype):
    g, rng = gx.Graph(), np.random.default_rng(0)
    x = g.input("x", (2, "n"), dtype)
    outputs = [gx.argsort(x), gx.top_k(x, g.dim("k")).indices]
    ours, reference = (g.compile(outputs, backend=name) for name in ("numba", "numpy"))
    for n, k in (0, 0), (5, 0), (1, 1), (64, 64), (65, 1), (3000, 64), (3000, 65):
        bits = rng.integers(2 if dtype == "bool" else 256, size=300 * x.dtype.itemsize, dtype="u1")
        special = dtypes.convert(np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf] * 9), x.dtype)
        data = rng.choice(np.concatenate([bits.view(dtype), special]), (2, n))
        np.testing.assert_equal(ours(x=data, k=k), reference(x=data, k=k))
