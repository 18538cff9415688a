import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.codegen.depthwise import Depthwise
from tests.backends.numba.reference import matches

pytestmark = pytest.mark.usefixtures("eager_threads")


def slides(program):
    return sum(isinstance(code.generator, Depthwise) for code in program._executable.main.codes)


def block(channels, **settings):
    def outputs(x, mixing, filters):
        wide = nn.conv2d(x, mixing)
        return nn.relu6(nn.conv2d(wide, filters, groups=channels, **settings)).sum(1)

    return outputs


@pytest.mark.usefixtures("any_target")
def test_one_compile_serves_rows_that_are_shorter_and_longer_than_a_block():
    shapes = (2, 2, 3, "w"), (19, 2, 1, 1), (19, 1, 3, 3)
    assert slides(matches(block(19, padding=1), *shapes, w=[1, 7, 8, 9, 21])) == 1


@pytest.mark.parametrize(
    ("taps", "settings"),
    [((5, 5), {"stride": 2, "padding": 2}), ((2, 3), {"dilation": (1, 2)}), ((1, 7), {})],
)
def test_strides_dilations_and_oblong_filters(taps, settings):
    shapes = (1, 2, 6, 19), (33, 2, 1, 1), (33, 1, *taps)
    assert slides(matches(block(33, **settings), *shapes)) == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_gradients(stride):
    def outputs(*inputs):
        y = block(16, padding=1, stride=stride)(*inputs)
        return [*gx.grad((y * y).sum(), inputs).values()]

    assert slides(matches(outputs, (2, 2, 5, 9), (16, 2, 1, 1), (16, 1, 3, 3))) >= 1


def test_the_last_part_of_a_16_bit_sum_is_not_read_as_float32():
    shapes = (3, 1031, 128), (1031, 128)
    matches(lambda x, w: gx.einsum("bkc,kc->bc", x, w), *shapes, dtype="float16")
