"""Checks functions against NumPy in float64, at ragged sizes and at sizes 0 and 1."""

import contextlib
import inspect
import re
import warnings

import numpy as np
import pytest

import graphcore as gx
from graphcore.ir import dtypes

NONEMPTY = [{"n": 5, "m": 19}, {"n": 1, "m": 1}, {"n": 17, "m": 2}]
SIZES = [*NONEMPTY, {"n": 0, "m": 3}, {"n": 3, "m": 0}]
DTYPES = [dtype.name for dtype in dtypes.SHORT_NAMES]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-11}


def sample(shape, dtype="float32", seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtypes.is_float(dtype):
        return random.standard_normal(shape).astype(dtype)
    return random.integers(
        -9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape, dtype
    )


def widened(array):
    return array.astype("float64") if dtypes.is_float(array.dtype) else array


def assert_close(found, expected, message=""):
    expected = np.asarray(expected)
    assert found.shape == expected.shape, message
    if dtypes.is_float(found.dtype):
        tolerance = TOLERANCES[found.dtype.name]
        np.testing.assert_allclose(
            widened(found), widened(expected), tolerance, tolerance, True, message
        )
    else:
        np.testing.assert_array_equal(found, expected, message, strict=True)


def compute(backend, function, *arrays, passes=None):
    """The results of `function`, with each array fed as an input of its own shape and dtype."""
    g = gx.Graph(seed=0)
    feed = {f"x{at}": as_fed(array) for at, array in enumerate(arrays)}
    inputs = [g.input(name, array.shape, array.dtype) for name, array in feed.items()]
    return g.compile(function(*inputs), backend=backend, passes=passes)(feed)


def as_fed(value):
    array = np.asarray(value)
    return array.astype("float32") if array.dtype.kind == "f" and array is not value else array


def ours(case):
    """A case is `function(xp, *inputs)`, where `xp` is gx or np, or a pair of ours and NumPy's."""
    return case[0] if isinstance(case, tuple) else lambda *inputs: case(gx, *inputs)


def agree(backend, cases, *shapes, dtype="float32", sizes=SIZES, prepare=lambda *arrays: arrays):
    """Holds all `cases` to NumPy, in one program that is compiled once and called at each size.

    A function may take another path when its sizes are fixed, so the reference backend also
    builds a program for each.
    """

    def arrays_at(size):
        resolved = ([size.get(n, n) for n in shape] for shape in shapes)
        return prepare(*(sample(shape, dtype, seed) for seed, shape in enumerate(resolved)))

    def outputs(*inputs):
        return [ours(case)(*inputs) for case in cases]

    g = gx.Graph()
    pairs = enumerate(zip(shapes, arrays_at(sizes[0]), strict=True))
    inputs = [g.input(f"x{at}", shape, array.dtype) for at, (shape, array) in pairs]
    program = g.compile(outputs(*inputs), inputs=inputs, backend=backend)
    for size in sizes:
        arrays = arrays_at(size)
        runs = [program(*arrays)]
        if backend == "numpy":
            runs.append(compute(backend, outputs, *arrays))
        for at, case in enumerate(cases):
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                wide = map(widened, arrays)
                expected = np.asarray(
                    case[1](*wide) if isinstance(case, tuple) else case(np, *wide)
                )
            if dtypes.is_float(expected.dtype):
                assert runs[0][at].dtype == (dtype if dtype in FLOATS else "float32"), f"case {at}"
            for found in runs:
                assert_close(found[at], expected, f"case {at} at {size}")


def differentiates(backend, cases, *shapes, size=None, order=2, prepare=lambda *arrays: arrays):
    """Holds the gradients of `cases` to finite differences; the reference's, to `order`."""
    size = size or {"n": 3, "m": 4}
    resolved = ([size.get(n, n) for n in shape] for shape in shapes)
    arrays = prepare(*(sample(shape, "float64", seed) for seed, shape in enumerate(resolved)))
    gx.check_gradients(
        lambda *inputs: [ours(case)(*inputs) for case in cases],
        *arrays,
        shapes=shapes,
        backend=backend,
        order=order if backend == "numpy" else 1,
    )


@contextlib.contextmanager
def refused(error, message):
    """Expects one of our errors that is also an `error`, starts so, and gives the test's line."""
    with pytest.raises(error) as caught:
        yield
    assert isinstance(caught.value, gx.GraphError)
    assert re.match(message, str(caught.value)), str(caught.value)
    assert caught.value.source.file == inspect.currentframe().f_back.f_back.f_code.co_filename
