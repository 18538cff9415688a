import pytest

from graphcore import nn
from tests.backends.numba.reference import matches

pytestmark = pytest.mark.usefixtures("eager_threads")


def generators(program):
    return [type(code.generator).__name__ for code in program._executable.main.codes]


@pytest.mark.usefixtures("any_target")
def test_one_compile_serves_one_row_a_few_and_many():
    shapes = ("m", 261), (259, 261), (259,)
    program = matches(lambda *x: nn.relu(nn.linear(*x)), *shapes, m=[0, 1, 2, 7, 48, 49])
    assert generators(program) == ["Variants"]


@pytest.mark.parametrize("narrow", ["bfloat16", "int8"])
def test_a_narrow_matrix_widens_as_it_is_read(narrow):
    def product(x, w):
        return nn.linear(x.astype("float32"), w.astype("float32"))

    assert generators(matches(product, (256,), (300, 256), dtype=narrow)) == ["Gemv"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_batch_whose_k_is_several_axes(dtype):
    def product(heads, w):
        return heads.swapaxes(1, 2).reshape(2, 5, 144) @ w.mT

    assert generators(matches(product, (2, 6, 5, 24), (2, 460, 144), dtype=dtype)) == ["Gemv"]
