"""Holds the numba backend to the reference, with inputs that lie against unreadable pages."""

import itertools

import numpy as np

import graphcore as gx
from graphcore.ir import dtypes
from tests.guard_pages import fenced


def matches(function, *shapes, dtype="float32", threads=None, backend="numba", **sizes):
    """Compiles once, and compares at every combination of `sizes`.

    The data are small whole numbers, so a sum is exact in any order, and one lost term shows.
    """
    g, rng = gx.Graph(), np.random.default_rng(0)
    inputs = [g.input(f"x{at}", shape, dtype) for at, shape in enumerate(shapes)]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    ours = g.compile(outputs, inputs=inputs, threads=threads, backend=backend)
    reference = g.compile(outputs, inputs=inputs, backend="numpy", passes=[])
    for values in itertools.product(*sizes.values()):
        size = dict(zip(sizes, values, strict=True))
        arrays = [rng.integers(-3, 4, [size.get(n, n) for n in s]).astype(dtype) for s in shapes]
        expected = reference(*arrays)
        for at_end in False, True:
            found = ours(*(fenced(array, at_end) for array in arrays))
            for at, (a, b) in enumerate(zip(found, expected, strict=True)):
                assert (a.dtype, a.shape) == (b.dtype, b.shape)
                wide = (dtypes.convert(x, dtypes.FLOAT64) for x in (a, b))
                np.testing.assert_allclose(*wide, rtol=2e-6, err_msg=f"output {at} at {size}")
    return ours
