import numpy as np

import graphcore as gx


def test_a_kernel_that_is_simplified_twice_keeps_its_loops_apart():
    """Joining the heads splits the sum's loop, and packing the weight then splits another."""
    g, rng = gx.Graph(), np.random.default_rng(0)
    weight, heads = (np.float32(rng.integers(-3, 4, s)) for s in ((128, 128), (4, 15, 32)))
    joined = g.input("heads", heads.shape).swapaxes(0, 1).reshape(15, 128)
    found = g.compile(joined @ g.parameter("weight", weight))(heads)
    np.testing.assert_array_equal(found, heads.swapaxes(0, 1).reshape(15, 128) @ weight)
