import numpy as np
import pytest

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import Literal, TensorSpec


def test_describes_a_tensor():
    spec = TensorSpec(["batch", np.int32(3)], "int16")
    assert repr(spec) == "i16[batch, 3]"
    assert (spec.ndim, str(spec.size), str(spec.nbytes)) == (2, "3*batch", "6*batch")
    assert {spec} == {TensorSpec(("batch", 3), np.int16)}


@pytest.mark.parametrize("lone", [3, "batch", np.array(3)])
def test_a_lone_size_is_a_shape(lone):
    assert TensorSpec(lone) == TensorSpec([lone])


@pytest.mark.parametrize("size", [2.0, True, "", None, (1, 2)])
def test_refuses_what_is_no_size(size):
    with pytest.raises(DTypeError, match="a size is an int"):
        TensorSpec([size])


def test_refuses_a_negative_size():
    with pytest.raises(ShapeError, match=r"\[2, -1\] has a negative size"):
        TensorSpec([2, -1])


def test_literals_compare_by_dtype_shape_and_bits():
    values = [0.0, -0.0, 0, False, np.float32(0), np.nan, [0.0], [-0.0], [[0.0]], [np.nan]]
    for (at, a), (other, b) in ((x, y) for x in enumerate(values) for y in enumerate(values)):
        assert (Literal(a) == Literal(b)) == (at == other), (a, b)
    assert len({Literal(value) for value in values * 2}) == len(values)


def test_a_literal_keeps_its_own_frozen_copy():
    array = np.arange(6).reshape(2, 3).T
    literal = Literal(array)
    array[0, 0] = 9
    assert literal == Literal([[0, 3], [1, 4], [2, 5]])
    assert not literal.array.flags.writeable
