"""An output that only moves channels last is stored once, in its own order."""

import numpy as np

import graphcore as gx


def test_a_carry_that_is_permuted_so_is_still_updated(backend):
    def step(carry, row):
        return (carry * 2 + row).transpose(0, 2, 3, 1), (carry + row).transpose(0, 2, 3, 1)

    g, x = gx.Graph(), np.arange(54, dtype="float32").reshape(2, 3, 3, 3)
    outputs = gx.scan(step, g.input("x", x.shape), g.arange(2).astype("float32"))
    last, stacked = g.compile(list(outputs), backend=backend)(x)
    middle, first = step(x, 0)
    np.testing.assert_array_equal(last, step(middle, 1)[0])
    np.testing.assert_array_equal(stacked, [first, step(middle, 1)[1]])
