import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches

pytestmark = pytest.mark.usefixtures("eager_threads")


def uses(program):
    return sum(
        type(code.generator).__name__ == "Winograd" for code in program._executable.main.codes
    )


@pytest.mark.usefixtures("any_target")
def test_odd_images_and_ragged_channels_from_one_compile():
    def outputs(x, first, second):
        y = nn.relu(nn.conv2d(nn.conv2d(x, first), second, padding=1))
        return [y.sum(1), *gx.grad(y.sum(), x).values()]

    shapes = ("n", 1, "h", "w"), (27, 1, 1, 1), (70, 27, 3, 3)
    assert uses(matches(outputs, *shapes, n=[0, 3], h=[1, 8], w=[1, 2, 13])) == 2


def frozen(x, weight):
    g = gx.Graph()
    mixed = nn.conv2d(g.input("x", x.shape), np.ones((weight.shape[1], 1, 1, 1), "float32"))
    y = nn.conv2d(mixed, g.parameter("w", weight), padding=1)
    y = nn.max_pool2d(y, 1) + 0
    program = g.compile(y.transpose(0, 2, 3, 1) * 2)
    assert uses(program) == 1
    return program(x), (y.transpose(0, 2, 3, 1) * 2).eval(x=x)


def test_infinities_and_nans_reach_the_results_that_they_would_plainly():
    rng = np.random.default_rng(0)
    x, weight = (
        rng.normal(size=(1, 1, 11, 12)),
        abs(rng.normal(size=(32, 32, 3, 3))).astype("float32"),
    )
    x[0, 0, 2, 3], x[0, 0, 8, 8], x[0, 0, 2, 9] = np.inf, np.nan, -np.inf
    found, expected = frozen(x, weight)
    assert np.isinf(expected).sum() == 2 * 9 * 32
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_error_is_that_of_a_plain_sum():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(64, 256, 3, 3)).astype("float32")
    found, expected = frozen(rng.normal(size=(1, 1, 14, 14)), weight)
    assert abs(found - expected).max() < 1e-6 * abs(expected).max()
