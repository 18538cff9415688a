import itertools

import numpy as np
import pytest

from graphcore.errors import DTypeError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import BFLOAT16, SHORT_NAMES, as_dtype


def test_reads_dtypes_as_numpy_does():
    assert as_dtype("float32") is as_dtype(np.float32) is as_dtype(">f4") is dtypes.FLOAT32
    assert as_dtype(np.longlong) is as_dtype(int) is dtypes.INT64
    assert as_dtype("bfloat16") is BFLOAT16


@pytest.mark.parametrize("value", [None, "complex64", "U3", object, "flaot32", 3])
def test_refuses_other_dtypes(value):
    with pytest.raises(DTypeError, match=r"unsupported dtype .*the dtypes are bool, int8"):
        as_dtype(value)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bool", "uint8", "uint8"),
        ("int8", "uint8", "int16"),
        ("int64", "uint64", "float64"),
        ("int64", "float16", "float16"),
        ("int32", "bfloat16", "bfloat16"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "float64", "float64"),
    ],
)
def test_promotes(a, b, result):
    assert dtypes.promote(as_dtype(a), as_dtype(b)) == as_dtype(result)


def test_promotion_does_not_depend_on_order():
    for three in itertools.combinations_with_replacement(SHORT_NAMES, 3):
        assert len({dtypes.promote(*order) for order in itertools.permutations(three)}) == 1, three


def test_halves_compute_in_float32():
    widened = {dtype.name for dtype in SHORT_NAMES if dtypes.compute_dtype(dtype) != dtype}
    assert widened == {"float16", "bfloat16"}
    assert dtypes.compute_dtype(BFLOAT16) == np.float32


@pytest.mark.parametrize("source", [*filter(dtypes.is_float, SHORT_NAMES)], ids=str)
@pytest.mark.parametrize("target", [*filter(dtypes.is_integer, SHORT_NAMES)], ids=str)
def test_floats_saturate_as_integers(source, target):
    low, high = np.iinfo(target).min, np.iinfo(target).max
    with np.errstate(over="ignore"):
        floats = np.array([np.nan, np.inf, -np.inf, high + 1.0, -1e30, 2.75, -2.75]).astype(source)
    result = dtypes.convert(floats, target)
    assert result.dtype == target
    assert result.tolist() == [0, high, low, high, low, 2, max(low, -2)]


def test_other_casts_round_or_wrap():
    assert dtypes.convert(np.float32([2049, 1e5]), dtypes.FLOAT16).tolist() == [2048, np.inf]
    assert dtypes.convert(np.int64([300, -1]), as_dtype("uint8")).tolist() == [44, 255]
    assert dtypes.convert(np.float32([np.nan, -0.0]), dtypes.BOOL).tolist() == [True, False]
