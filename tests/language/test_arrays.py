import numpy as np
import pytest

import graphcore as gx
from graphcore.errors import DTypeError, UsageError
from graphcore.ir.dtypes import BFLOAT16, as_dtype
from graphcore.language import arrays


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1, "int64"), ([1.0], "float32"), ([True], "bool"), (np.ones(1), "float64"), ([], "float32")],
)
def test_python_numbers_get_a_default_dtype_and_arrays_keep_theirs(value, dtype):
    assert arrays.as_array(value, None, "x").dtype == dtype


def test_fit_rounds_floats_and_narrows_integers_that_fit():
    assert arrays.fit([np.inf, 1 + 1e-9], BFLOAT16, "x").tolist() == [np.inf, 1]
    assert arrays.fit([0, 255], as_dtype("uint8"), "x").tolist() == [0, 255]
    assert arrays.fit([], as_dtype("int8"), "x").dtype == np.int8


@pytest.mark.parametrize(
    ("value", "dtype", "error", "message"),
    [
        ([256], "uint8", UsageError, "x holds 256, which does not fit in uint8"),
        ([-1], "uint64", UsageError, "x holds -1"),
        ([1.0], "int32", DTypeError, "x must be int32, but is float64"),
        ([1], "bool", DTypeError, "x must be bool, but is int64"),
        (2**70, "int64", DTypeError, "x must hold real numbers"),
        (np.array(["a"], np.dtypes.StringDType()), "float32", DTypeError, "must hold real numbers"),
        (np.array([1], "datetime64[s]"), "int64", DTypeError, "must hold real numbers"),
    ],
)
def test_fit_truncates_and_wraps_nothing(value, dtype, error, message):
    with pytest.raises(error, match=message):
        arrays.fit(value, as_dtype(dtype), "x")


@pytest.mark.parametrize("value", [3, [], [[], []], [(1, 2)], [np.ones((2, 3))], np.ones((0, 2))])
def test_shape_of(value):
    assert arrays.shape_of(value) == np.shape(value)


def test_a_list_of_integers_on_both_sides_of_the_int64_range_stays_exact():
    values = [[1, 2**64 - 1]]
    assert arrays.fit(values, as_dtype("uint64"), "x").tolist() == values
    with pytest.raises(UsageError, match="x holds 18446744073709551615"):
        arrays.fit(values, as_dtype("int64"), "x")


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", [1.0, 1e6]),
        ("float16", np.array([1, -70_000])),
        ("float16", np.array([1, 1e6], "bfloat16")),
        ("bfloat16", np.array([np.inf, 1e300])),
        ("float32", np.array([np.nan, -1e39])),
    ],
)
def test_a_number_that_would_become_infinite_is_refused(dtype, value):
    g = gx.Graph()
    x, v = g.input("x", 2, dtype), g.state("v", np.zeros(2, dtype))
    for give in g.compile(x, backend="numpy"), v.set, lambda value: g.constant(value, dtype):
        with pytest.raises(gx.UsageError, match=f"too large for {dtype}"):
            give(value)
    assert np.isinf(x.eval([np.inf, -np.inf])).all()


def test_masked_elements_are_refused_wherever_an_array_goes(backend):
    g = gx.Graph()
    x, v = g.input("x", (2, 2)), g.state("v", np.zeros((2, 2), "float32"))
    total = g.compile(x.sum(), backend=backend)
    masked = np.ma.masked_greater(np.float32([[1, 2], [3, 999]]), 9)
    for value in masked, list(masked), [[1, 2], masked[1]]:
        for give in total, v.set, g.constant, x.__add__, lambda value: g.parameter("p", value):
            with pytest.raises(gx.UsageError, match=r"has masked elements.*filled"):
                give(value)
    assert total(np.ma.array(masked.filled(4))) == 10
