"""Holds the numba backend to the reference, with inputs that lie against unreadable pages."""

import ctypes
import itertools
import mmap

import numpy as np

import graphcore as gx
from graphcore.ir import dtypes

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, at_end):
    """A copy of `array` such that to read past one end of it is to crash."""
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for fence in 0, page + inner:
        assert _protect(memory.ctypes.data + fence, page, 0) == 0
    start = page + (inner - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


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
